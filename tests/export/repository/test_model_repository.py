import json
import os
import secrets
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import fsspec
import pytest
from moto.server import ThreadedMotoServer

from matinee_export.errors import InputError, VersionError
from matinee_export.format.version_name import generate_version_name
from matinee_export.repository.model_repository import (
    LiveVersionChangedError,
    ModelRepository,
    Pointer,
)
from tests.support.versions import add_version


@pytest.fixture(scope="module")
def s3():
    server = ThreadedMotoServer("127.0.0.1", port=0, verbose=False)
    server.start()
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("AWS_ENDPOINT_URL", "http://{}:{}".format(*server.get_host_and_port()))
        patch.setenv("AWS_ACCESS_KEY_ID", "dummy")
        patch.setenv("AWS_SECRET_ACCESS_KEY", "dummy")
        patch.setenv("AWS_DEFAULT_REGION", "us-east-1")
        patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        filesystem = fsspec.filesystem("s3", skip_instance_cache=True, use_listings_cache=False)
        filesystem.mkdir("bucket")
        yield filesystem
    server.stop()


@pytest.fixture
def local(tmp_path):
    return ModelRepository(tmp_path / "deep" / "models")


@pytest.fixture
def remote(s3, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    return ModelRepository(f"s3://bucket/{secrets.token_hex(4)}/")


@pytest.fixture(params=["local", "remote"])
def repository(request):
    return request.getfixturevalue(request.param)


def promote_new_versions(repository, count):
    return [repository.promote(add_version(repository)).live for _ in range(count)]


def overwrite_file(repository, file, text):
    with fsspec.open(
        f"{repository.location.rstrip('/')}/{file}", "w", skip_instance_cache=True
    ) as out:
        out.write(text)


def test_list_versions_and_read_pointer_see_another_writer(repository):
    other = ModelRepository(repository.location)
    assert (other.list_versions(), other.read_pointer()) == ([], Pointer())
    names = promote_new_versions(repository, 2)
    assert (other.list_versions(), other.get_live_version()) == (names, names[1])
    assert other.read_manifest(names[0]).name == names[0]
    assert (other.fetch_version(names[0]) / "tables/rows").read_text() == names[0]


def test_create_version_publishes_only_on_exit(repository):
    with repository.create_version() as (name, path):
        (path / "manifest.json").write_text("{}")
        assert repository.list_versions() == []
    assert repository.list_versions() == [name]


def test_create_version_cleans_up_after_interrupt(local, tmp_path):
    def interrupt_write():
        with local.create_version() as (_, path):
            (path / "partial").write_text("")
            raise KeyboardInterrupt

    for _ in ("without a version", "with one"):
        before = set(tmp_path.rglob("*"))
        with pytest.raises(KeyboardInterrupt):
            interrupt_write()
        assert set(tmp_path.rglob("*")) == before
        add_version(local)


def test_create_version_cleans_up_after_failed_upload(remote, s3, monkeypatch):
    put_file = type(s3)._put_file

    async def fail_manifest_upload(filesystem, source, target, **options):
        if source.endswith("manifest.json"):
            assert await filesystem._find(remote.location)
            raise TimeoutError("connection lost")
        await put_file(filesystem, source, target, **options)

    monkeypatch.setattr(type(s3), "_put_file", fail_manifest_upload)
    with pytest.raises(ConnectionError, match="cannot reach s3://bucket"):
        add_version(ModelRepository(remote.location))
    assert s3.find(remote.location) == []


def test_rollback_reverts_promotions_in_order(repository):
    first, second, third = promote_new_versions(repository, 3)
    repository.promote(third)
    assert [repository.rollback().live, repository.rollback().live] == [second, first]
    with pytest.raises(InputError, match="no earlier"):
        repository.rollback()


def test_promote_keeps_candidate_until_its_trial_ends(local):
    first, candidate = promote_new_versions(local, 1)[0], add_version(local)
    local.promote(candidate, share=10)
    (live,) = promote_new_versions(local, 1)
    assert local.read_pointer() == Pointer(
        live=live, candidate=candidate, share=10, previous=[first]
    )
    assert local.promote(candidate, share=0) == Pointer(live=live, previous=[first])
    local.promote(candidate, share=0.5)
    assert local.rollback() == Pointer(live=live, previous=[first])
    local.promote(candidate, share=50)
    assert local.promote(candidate) == Pointer(live=candidate, previous=[first, live])


@pytest.mark.parametrize(
    ("share", "message"), [(10, "live already"), (0, "not on trial"), (101, "percentage")]
)
def test_promote_rejects_invalid_share(local, share, message):
    with pytest.raises(InputError, match=message):
        local.promote(promote_new_versions(local, 1)[0], share)


def test_promote_rejects_damaged_version(repository):
    live, damaged = promote_new_versions(repository, 1)[0], add_version(repository)
    overwrite_file(repository, f"versions/{damaged}/tables/rows", "")
    with pytest.raises(VersionError, match="tables/rows is missing or damaged"):
        repository.promote(damaged)
    assert repository.get_live_version() == live
    overwrite_file(repository, f"versions/{damaged}/tables/rows", damaged)
    assert repository.promote(damaged).live == damaged


def test_prune_retains_served_then_rollback_target_then_newest(repository):
    oldest, previous, live = promote_new_versions(repository, 3)
    candidate, older, newest = (add_version(repository) for _ in range(3))
    repository.promote(candidate, share=5)
    assert repository.prune() == [oldest, older]
    assert repository.prune(keep=1) == [newest]
    assert repository.prune(keep=0) == [previous]
    assert repository.list_versions() == [live, candidate]
    assert repository.read_pointer() == Pointer(live=live, candidate=candidate, share=5)


def test_prune_keeps_versions_if_live_one_is_damaged_in_storage(repository):
    names = promote_new_versions(repository, 2)  # This caches an intact copy of a remote version.
    overwrite_file(repository, f"versions/{names[1]}/tables/rows", "")
    with pytest.raises(VersionError, match="tables/rows is missing or damaged"):
        repository.prune(keep=0)
    assert repository.list_versions() == names


def test_prune_removes_only_abandoned_staging_directories(local):
    promote_new_versions(local, 1)
    with local.create_version() as (name, path):
        abandoned = shutil.copytree(path, path.with_name("2001" + name[4:]))
        local.prune(keep=0)
        assert (path.exists(), abandoned.exists()) == (True, False)


def test_promote_loses_no_concurrent_update(local):
    with ThreadPoolExecutor(8) as pool:
        list(
            pool.map(lambda _: promote_new_versions(ModelRepository(local.location), 1), range(16))
        )
    assert (
        sorted([*local.read_pointer().previous, local.get_live_version()]) == local.list_versions()
    )
    assert len(local.list_versions()) == 16


def test_fetch_version_shares_downloads_and_evicts_idle_ones(remote):
    names = [add_version(remote) for _ in range(4)]
    with ThreadPoolExecutor() as pool:
        (first,) = set(pool.map(ModelRepository(remote.location).fetch_version, names[:1] * 4))
    os.utime(first, (0, 0))
    paths = [remote.fetch_version(name) for name in names[1:]]
    assert [path.exists() for path in (first, *paths)] == [False, True, True, True]


def test_repository_errors_name_the_invalid_location(local, tmp_path):
    with pytest.raises(InputError, match="holds no model"):
        local.get_live_version()
    path = local.fetch_version(add_version(local))
    with pytest.raises(InputError, match="no live version"):
        local.get_live_version()
    with pytest.raises(InputError, match="is one version"):
        ModelRepository(path).get_live_version()
    with pytest.raises(InputError, match="is a file"):
        ModelRepository(path / "manifest.json")
    with pytest.raises(InputError, match="Protocol not known"):
        ModelRepository("nonsense://models")
    with pytest.raises(VersionError, match="has no version"):
        local.fetch_version(f"../versions/{path.name}")
    overwrite_file(local, "pointer.json", "{")
    with pytest.raises(InputError, match=r"pointer\.json .* is damaged"):
        local.get_live_version()


KILLED_WRITER = """
import os, signal, sys
from matinee_export.repository.model_repository import ModelRepository

with ModelRepository(sys.argv[1]).create_version() as (_, directory):
    (directory / "histories").write_text("private")
    print(directory, flush=True)
    os.kill(os.getpid(), signal.SIGKILL)
"""


def test_prune_removes_files_of_just_killed_writer(repository):
    promote_new_versions(repository, 1)
    command = [sys.executable, "-c", KILLED_WRITER, repository.location]
    abandoned = Path(subprocess.run(command, capture_output=True, text=True).stdout.strip())
    assert (abandoned / "histories").exists()
    if repository.path is None:
        overwrite_file(repository, f"versions/{abandoned.name}/histories", "private")
    with repository.create_version() as (_, running):
        repository.prune()
        assert running.exists()
    assert list(abandoned.parent.iterdir()) == []
    assert not fsspec.open_files(
        f"{repository.location.rstrip('/')}/**/histories", skip_instance_cache=True
    )


def test_prune_removes_upload_of_another_machine_only_after_a_day(remote, s3):
    (live,) = promote_new_versions(remote, 1)
    old, recent = "2001" + live[4:], generate_version_name()
    for name in (old, recent):
        overwrite_file(remote, f"versions/{name}/histories", "private")
    remote.prune()
    assert [s3.exists(f"{remote.location}versions/{name}") for name in (old, recent)] == [
        False,
        True,
    ]


def test_prune_reports_denied_removal(remote, s3):
    old, _ = promote_new_versions(remote, 2)
    statement = {
        "Effect": "Deny",
        "Principal": "*",
        "Action": "s3:DeleteObject",
        "Resource": "arn:aws:s3:::bucket/*",
    }
    allow = statement | {"Effect": "Allow", "Action": "s3:*"}
    policy = json.dumps({"Version": "2012-10-17", "Statement": [statement, allow]})
    s3.call_s3("put_bucket_policy", Bucket="bucket", Policy=policy)
    try:
        with pytest.raises(
            OSError, match=f"cannot remove version {old} from s3://bucket"
        ) as raised:
            remote.prune(keep=0)
        assert not isinstance(raised.value, ConnectionError)
    finally:
        s3.call_s3("delete_bucket_policy", Bucket="bucket")
    assert remote.prune(keep=0) == [old]


def test_remote_storage_ignores_directory_markers(remote, s3):
    old, live = add_version(remote), add_version(remote)
    prefix = remote.location.removeprefix("s3://bucket/")
    for marker in ("", f"{old}/", f"{old}/tables/", f"{live}/", f"{live}/tables/", "empty/"):
        s3.call_s3("put_object", Bucket="bucket", Key=f"{prefix}versions/{marker}")
    assert remote.list_versions() == [old, live]
    remote.promote(live)
    assert remote.prune(keep=0) == [old]
    assert s3.find(f"{remote.location}versions/{old}") == []


@pytest.mark.parametrize("content", ["", "{", "[]", '{"live": 1}'])
def test_promote_by_name_repairs_damaged_pointer(repository, content):
    first, _ = promote_new_versions(repository, 2)
    overwrite_file(repository, "pointer.json", content)
    for name, share in ((None, None), (first, 10)):
        with pytest.raises(InputError, match="is damaged: repair it with"):
            repository.promote(name, share)
    assert repository.promote(first) == repository.read_pointer() == Pointer(live=first)


def test_promote_without_name_prefers_candidate(repository):
    promote_new_versions(repository, 1)
    candidate = repository.promote(add_version(repository), 10).candidate
    repository.reject_version(add_version(repository))
    add_version(repository)
    assert repository.promote(share=50).candidate == candidate
    assert repository.promote().live == candidate


def test_promote_selects_marked_version_only_by_name(repository):
    names = first_version, _ = promote_new_versions(repository, 2)
    repository.rollback()
    for end_trial in (repository.rollback, lambda: repository.promote(share=0)):
        names.append(repository.promote(add_version(repository), 10).candidate)
        end_trial()
    rejected = add_version(repository)
    repository.reject_version(rejected)
    marks = [repository.read_mark(name) for name in (*names, rejected)]
    assert marks == [None, "rolled-back", "rolled-back", "rolled-back", "rejected"]
    assert repository.promote() == Pointer(live=first_version)
    assert repository.promote(rejected).live == rejected
    assert repository.read_mark(rejected) is None


def test_promote_without_name_fails_if_all_versions_are_marked(local):
    local.reject_version(add_version(local))
    with pytest.raises(InputError, match="by name"):
        local.promote()
    with pytest.raises(InputError, match="no version is on trial"):
        local.promote(share=0)


def test_reject_version_fails_for_served_or_missing_version(local):
    with pytest.raises(InputError, match="is being served"):
        local.reject_version(promote_new_versions(local, 1)[0])
    with pytest.raises(VersionError, match="has no version"):
        local.reject_version("missing")


def test_rollback_works_after_live_version_was_deleted(local):
    first, second = promote_new_versions(local, 2)
    shutil.rmtree(local.fetch_version(second))
    assert local.rollback().live == first


def test_promote_if_live_compares_live_version(repository):
    first, second = add_version(repository), add_version(repository)
    repository.promote_if_live(first, None)
    with pytest.raises(LiveVersionChangedError, match=f"from none to {first}"):
        repository.promote_if_live(second, None)
    assert repository.get_live_version() == first
    assert repository.promote_if_live(second, first) == Pointer(live=second, previous=[first])


def test_promote_if_live_has_one_winner_among_concurrent_callers(local):
    (live,) = promote_new_versions(local, 1)
    names = [add_version(local) for _ in range(8)]
    with ThreadPoolExecutor(8) as pool:
        futures = [
            pool.submit(ModelRepository(local.location).promote_if_live, name, live)
            for name in names
        ]
    assert [future.result() for future in futures if not future.exception()] == [
        local.read_pointer()
    ]
