"""Commands that read a model repository: their inputs, their outputs and the repository's store."""

import errno
import os
import shutil
import stat

import pytest

from matinee_export.format.paths import SCORE_GRAPH
from matinee_export.repository.model_repository import ModelRepository
from matinee_server.store import SQLITE_FILE, StoreUnavailableError, open_store
from matinee_workflows import train
from matinee_workflows.inference import loaded_version
from tests.support.cli_runner import run_cli
from tests.support.planted_data import generate_planted_ratings
from tests.support.versions import add_version_copy

WRITING_COMMANDS = {
    "predict": ("--pairs", "pairs.csv", "--out", "out.csv"),
    "recommend": ("--all", "--out", "out.parquet"),
    "report": ("--map-size", 0, "--out", "out.html"),
}
for_each_writing_command = pytest.mark.parametrize("command", WRITING_COMMANDS)


@pytest.fixture
def repository(trained, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "pairs.csv").write_text("user_id,movie_id\nu1,m1\n")
    return ModelRepository(shutil.copytree(trained("biased-mf"), tmp_path / "models"))


@pytest.fixture
def output_path(command, tmp_path):
    return tmp_path / WRITING_COMMANDS[command][-1]


def run_writing_command(command, repository, status=0):
    return run_cli(command, repository, *WRITING_COMMANDS[command], status=status)


@pytest.mark.parametrize("output_name", ["pairs.csv", "link.csv"])
def test_predict_does_not_replace_its_pairs(repository, tmp_path, output_name):
    (tmp_path / "link.csv").symlink_to("pairs.csv")
    result = run_cli("predict", repository, "--pairs", "pairs.csv", "--out", output_name, status=2)
    assert f"cannot write {output_name}: it is the input file" in result.err
    assert (tmp_path / "pairs.csv").read_text() == "user_id,movie_id\nu1,m1\n"


@for_each_writing_command
@pytest.mark.parametrize("store_file", [f"models/{SQLITE_FILE}", "my 100% store"])
def test_output_does_not_replace_repository_or_store_files(
    command, repository, output_path, store_file
):
    store_path = output_path.parent / store_file
    open_store(repository, "sqlite:///" + store_file.replace("%", "%25")).close()
    graph = repository.fetch_version(repository.get_live_version()) / SCORE_GRAPH
    records = (repository.path / "pointer.json", repository.path / "store.json")
    for target in (graph, *records, store_path):
        output_path.symlink_to(target)
        content = target.read_bytes()
        result = run_writing_command(command, repository, status=2)
        assert f"cannot write {output_path.name}: it belongs to" in result.err
        assert target.read_bytes() == content
        output_path.unlink()


@for_each_writing_command
def test_output_follows_link_and_keeps_mode(command, repository, output_path):
    target = repository.path / output_path.name  # Not one of the repository's own files.
    target.touch(0o600)
    output_path.symlink_to(target)
    run_writing_command(command, repository)
    assert output_path.is_symlink()
    assert stat.S_IMODE(target.stat().st_mode) == 0o600
    assert target.stat().st_size


@for_each_writing_command
def test_output_is_unchanged_if_disk_is_full(command, repository, output_path, monkeypatch):
    def fail_fsync(descriptor):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    output_path.write_text("old")
    paths = set(output_path.parent.iterdir())
    monkeypatch.setattr(os, "fsync", fail_fsync)
    result = run_writing_command(command, repository, status=2)
    assert f"error: cannot write {output_path.name}: No space left on device" in result.err
    assert (output_path.read_text(), set(output_path.parent.iterdir())) == ("old", paths)


def test_predict_does_not_report_store_outage_as_output_error(repository, monkeypatch):
    candidate = add_version_copy(repository, repository.get_live_version())
    repository.promote(candidate, share=100)

    def open_store_until_candidate_loads(*_, manifest, **__):
        if manifest.name == candidate:
            raise StoreUnavailableError("the store is unavailable")

    monkeypatch.setattr(loaded_version, "open_store", open_store_until_candidate_loads)
    run_writing_command("predict", repository, status=os.EX_TEMPFAIL)


def test_readers_reject_a_copy_without_its_store(repository, tmp_path):
    with open_store(repository) as store:
        store.set_hidden(["m1"], True)
    ratings, movies = generate_planted_ratings()
    name = train(ratings, repository.path, movies=movies, model="popular", promote=False).name
    repository.promote(name)
    ignore_store = shutil.ignore_patterns("store.json", f"{SQLITE_FILE}*")
    copy = shutil.copytree(repository.path, tmp_path / "copy", ignore=ignore_store)
    paths = set(tmp_path.rglob("*"))
    for arguments in (
        *((command, copy, *options) for command, options in WRITING_COMMANDS.items()),
        ("recommend", copy, "--user", "u1"),
        ("recommend", copy, "--search", "picture"),
        ("recommend", copy, "--user", "u1", "--store", "sqlite:///mistyped.sqlite"),
    ):
        (line,) = run_cli(*arguments, status=2).err.splitlines()
        assert f"version {name} was trained on a feedback store, which is missing" in line
    assert set(tmp_path.rglob("*")) == paths
    run_cli("recommend", copy, "--user", "u1", "--store", f"sqlite:///models/{SQLITE_FILE}")
