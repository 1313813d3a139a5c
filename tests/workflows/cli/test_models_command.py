import json
import shutil

import pytest

from matinee_export.format.manifest import MANIFEST_FILE, StoreCheckpoint, compute_checksum
from matinee_export.format.paths import SCORE_GRAPH
from matinee_export.repository.model_repository import ModelRepository
from matinee_server.store import open_store
from matinee_workflows import train
from tests.support.cli_runner import run_cli
from tests.support.planted_data import generate_planted_ratings
from tests.support.versions import add_version_copy


@pytest.fixture
def repository(trained, tmp_path):
    return ModelRepository(shutil.copytree(trained("popular"), tmp_path / "models"))


def run_models_command(command, repository, *arguments, status=0):
    return run_cli("models", command, repository, *arguments, status=status)


def add_version(repository):
    return add_version_copy(repository, repository.list_versions()[0])


def list_column(repository, key):
    return [row[key] for row in json.loads(run_models_command("list", repository, "--json").out)]


def truncate_graph(repository, name):
    (repository.fetch_version(name) / SCORE_GRAPH).write_bytes(b"")
    return "score.onnx is missing or damaged"


def export_invalid_graph(repository, name):
    truncate_graph(repository, name)
    manifest, directory = repository.read_manifest(name), repository.fetch_version(name)
    manifest.checksums[SCORE_GRAPH] = compute_checksum(directory / SCORE_GRAPH)
    (directory / MANIFEST_FILE).write_bytes(manifest.serialize())
    return "cannot serve"


def set_checkpoint(repository, name, store_id):
    manifest = repository.read_manifest(name)
    manifest.training.store = StoreCheckpoint(store_id=store_id, revision=5)
    (repository.fetch_version(name) / MANIFEST_FILE).write_bytes(manifest.serialize())


def require_missing_store(repository, name):
    set_checkpoint(repository, name, "missing")
    return "store, which is missing"


def require_other_store(repository, name):
    open_store(repository).close()
    set_checkpoint(repository, name, "other")
    return "another store"


def require_lost_revision(repository, name):
    with open_store(repository) as store:
        set_checkpoint(repository, name, store.id)
    return "restored from a backup"


@pytest.fixture(
    params=[
        truncate_graph,
        export_invalid_graph,
        require_missing_store,
        require_other_store,
        require_lost_revision,
    ]
)
def break_version(request):
    """A function that makes a version unable to serve, and returns the expected error text."""
    return request.param


def test_promote_and_rollback_update_version_statuses(repository):
    first, second = repository.get_live_version(), add_version(repository)
    assert "with 10% of the users" in run_models_command("promote", repository, "--share", 10).out
    assert list_column(repository, "status") == ["live", "trial"]
    add_version(repository)
    run_models_command("promote", repository, "--share", 0)
    assert list_column(repository, "status") == ["live", None, None]
    assert run_models_command("promote", repository, second).out == f"live: {second}\n"
    assert list_column(repository, "status") == ["previous", "live", None]
    assert run_models_command("rollback", repository).out == f"live: {first}\n"


def test_promote_defaults_to_candidate_and_takes_marked_version_only_by_name(repository):
    live, candidate = repository.get_live_version(), add_version(repository)
    run_models_command("promote", repository, "--share", 10)
    repository.reject_version(rejected := add_version(repository))
    output = run_models_command("promote", repository, "--share", 50).out
    assert f"on trial: {candidate}, with 50%" in output
    run_models_command("rollback", repository)
    assert list_column(repository, "mark") == [None, "rolled-back", "rejected"]
    assert "rejected" in run_models_command("list", repository).out
    assert run_models_command("promote", repository).out == f"live: {live}\n"
    assert run_models_command("promote", repository, rejected).out == f"live: {rejected}\n"
    assert list_column(repository, "mark") == [None, "rolled-back", None]


def test_promote_rejects_version_that_cannot_serve(repository, break_version):
    pointer, name = repository.read_pointer(), add_version(repository)
    expected = break_version(repository, name)
    for arguments in ((), (name,), (name, "--share", 10)):
        (line,) = run_models_command("promote", repository, *arguments, status=2).err.splitlines()
        assert expected in line
    assert repository.read_pointer() == pointer


def test_rollback_rejects_version_that_cannot_serve(repository, break_version):
    pointer = repository.promote(add_version(repository))
    expected = break_version(repository, pointer.previous[-1])
    assert expected in run_models_command("rollback", repository, status=2).err
    assert (repository.read_pointer(), repository.read_mark(pointer.live)) == (pointer, None)


def test_prune_removes_only_staging_files_if_live_version_cannot_serve(repository, break_version):
    previous_version, live = (
        repository.get_live_version(),
        repository.promote(add_version(repository)).live,
    )
    abandoned = shutil.copytree(
        repository.fetch_version(previous_version), repository.path / ".staging" / previous_version
    )
    expected = break_version(repository, live)
    assert expected in run_models_command("prune", repository, "--keep", 0, status=2).err
    assert (repository.list_versions(), abandoned.exists()) == ([previous_version, live], False)
    assert run_models_command("rollback", repository).out == f"live: {previous_version}\n"


def test_commands_name_the_repair_of_an_empty_pointer(repository):
    name = repository.get_live_version()
    (repository.path / "pointer.json").write_text("")
    repair = f"repair it with `matinee models promote {repository} VERSION`"
    for command in ("promote", "rollback", "prune", "list"):
        result = run_models_command(command, repository, status=2)
        assert repair in result.err
    assert name in result.out  # `list` shows the versions to choose from.
    assert repair in run_cli("recommend", repository, "--user", "u1", status=2).err
    assert run_models_command("promote", repository, name).out == f"live: {name}\n"
    assert list_column(repository, "status") == ["live"]


def test_list_includes_a_damaged_version(repository):
    add_version(repository)
    names = repository.list_versions()
    (repository.fetch_version(names[0]) / MANIFEST_FILE).write_text("{")
    result = run_models_command("list", repository)
    assert [line.split()[0] for line in result.out.splitlines()] == ["version", *names]
    assert "damaged" in result.err


def test_prune_names_retained_versions_that_contain_a_deleted_user(repository):
    old = repository.get_live_version()
    with open_store(repository) as store:
        store.delete_user("u1")
        store.delete_user("unknown")
        store.delete_feedback("u2", "m1")
    ratings, movies = generate_planted_ratings()
    new = train(ratings, repository.path, movies=movies, model="popular").name
    warnings = run_models_command("prune", repository).err
    assert f"version {old} still contains 1 deleted user:" in warnings
    assert new not in warnings
    assert run_models_command("prune", repository, "--keep", 0) == (f"removed {old}\n", "")


def test_prune_reports_removals_although_a_retained_version_is_of_another_store(repository):
    old, retained = repository.get_live_version(), add_version(repository)
    for name in (retained, add_version(repository)):
        repository.promote(name)
    require_other_store(repository, retained)
    result = run_models_command("prune", repository, "--keep", 1)
    assert result.out == f"removed {old}\n"
    assert f"version {retained} was not checked for deleted users" in result.err
