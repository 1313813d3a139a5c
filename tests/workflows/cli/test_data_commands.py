import hashlib
import json
import shutil
import subprocess
import sys
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler
from threading import Thread

import pytest

from matinee_export.errors import InputError
from matinee_training.data.loader import read_raw_dataset
from matinee_training.data.options import ReadOptions
from matinee_workflows.maintenance import download

RATINGS = "who,movie,rating\n1,10,1\n1,11,5\n2,10,3\n2,10,4\n2,11,2\n3,12,55\n"


def run_cli_process(*arguments):
    command = [sys.executable, "-m", "matinee_workflows", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True)


@pytest.fixture
def ratings(tmp_path):
    (tmp_path / "ml-100k").mkdir()
    (tmp_path / "ml-100k" / "ratings.csv").write_text(RATINGS)
    return tmp_path / "ml-100k" / "ratings.csv"


@pytest.fixture
def archive(ratings, tmp_path):
    shutil.make_archive(tmp_path / "site" / "ml-100k", "zip", tmp_path, "ml-100k")
    return tmp_path / "site" / "ml-100k.zip"


@pytest.fixture
def mirror(archive, monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    handler = partial(SimpleHTTPRequestHandler, directory=archive.parent)
    with HTTPServer(("127.0.0.1", 0), handler) as server:
        Thread(target=server.serve_forever, args=(0.01,)).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def test_inspect_shows_how_a_file_is_parsed(ratings):
    result = run_cli_process("data", "inspect", ratings, "--user-column", "who", "--json")
    summary = json.loads(result.stdout)
    assert [summary[key] for key in ("ratings", "users", "movies", "mean_rating")] == [4, 3, 3, 3]
    assert (summary["scale"], summary["repeats_dropped"]) == ({"low": 1, "high": 5}, 1)
    assert "line 7, column 'rating': 55" in result.stderr
    table = run_cli_process(
        "data", "inspect", ratings, "--user-column", "1", "--scale", "-100:100"
    ).stdout
    assert "-100 to 100" in table


def test_train_reports_a_read_error_in_one_line_and_creates_no_repository(ratings, tmp_path):
    result = run_cli_process("train", ratings, "--model", "popular", "--out", tmp_path / "models")
    assert result.returncode == 2
    assert "--user-column" in result.stderr.splitlines()[-1]
    assert not (tmp_path / "models").exists()


def test_fetch_downloads_once_and_prints_the_license(archive, mirror, tmp_path):
    checksum = hashlib.md5(archive.read_bytes()).hexdigest()
    archive.with_suffix(".zip.md5").write_text(f"MD5 (ml-100k.zip) = {checksum}\n")
    cached = tmp_path / "cache" / "ml-100k.zip"
    result = run_cli_process(
        "data", "fetch", "ml-100k", "--mirror", mirror, "--cache", cached.parent
    )
    assert result.stdout == f"{cached}\n"
    assert "not for commercial use" in result.stderr
    assert cached.read_bytes() == archive.read_bytes()
    archive.unlink()
    assert download.fetch_dataset("ml-100k", cache=cached.parent, mirror=mirror) == cached


def flip_byte(archive):
    content = bytearray(archive.read_bytes())
    content[content.index(b"ratings.csv") + 20] ^= 0xFF
    archive.write_bytes(content)


@pytest.mark.parametrize(
    ("corrupt", "message"),
    [
        (lambda archive: archive.unlink(), "404"),
        (lambda archive: archive.write_text("<html>Sign in</html>"), "cannot be unpacked"),
        (lambda archive: archive.with_suffix(".zip.md5").write_text("0" * 32), "checksum"),
        (flip_byte, "cannot be unpacked"),
    ],
)
def test_fetch_does_not_cache_a_corrupt_download(corrupt, message, archive, mirror, tmp_path):
    corrupt(archive)
    with pytest.raises(InputError, match=message):
        download.fetch_dataset("ml-100k", cache=tmp_path / "cache", mirror=mirror)
    assert list((tmp_path / "cache").iterdir()) == []


def test_fetch_rejects_a_download_over_the_size_limit(mirror, tmp_path, monkeypatch):
    monkeypatch.setattr(download, "MAX_DOWNLOAD_BYTES", 10)
    with pytest.raises(InputError, match="larger than the limit"):
        download.fetch_dataset("ml-100k", cache=tmp_path / "cache", mirror=mirror)


def test_fetch_rejects_an_unknown_name_and_lists_the_valid_names(mirror, tmp_path):
    with pytest.raises(InputError, match="ml-latest-small"):
        download.fetch_dataset("../ml-2m", cache=tmp_path, mirror=mirror)


def test_read_raw_dataset_reads_archive_over_http(mirror):
    options = ReadOptions(user_column="who")
    url = mirror.replace("//", "//ana:hunter2@") + "/ml-100k.zip?signature=hunter2"
    summary = read_raw_dataset(url, options=options)[1]
    assert (summary.users, summary.movies) == (3, 3)
    assert "hunter2" not in repr(summary)
