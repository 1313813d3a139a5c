import errno
import socket

import pytest

from matinee_export.errors import InputError
from matinee_workflows.maintenance import download
from matinee_workflows.maintenance.download import fetch_dataset


def test_fetch_suggests_mirror_option_on_failure(tmp_path, monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        with pytest.raises(InputError, match="use --mirror"):
            fetch_dataset(
                "ml-100k", cache=tmp_path, mirror=f"http://127.0.0.1:{closed.getsockname()[1]}"
            )


def test_fetch_dataset_reports_full_disk_as_write_error(tmp_path, monkeypatch):
    def fail_write(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(download, "_download_file", fail_write)
    (cached := tmp_path / "ml-1m.zip").write_text("old")
    with pytest.raises(InputError, match=f"cannot write {cached}: No space left on device$"):
        download.fetch_dataset(
            "ml-1m", cache=tmp_path, mirror="http://127.0.0.1:0", force_download=True
        )
    assert (list(tmp_path.iterdir()), cached.read_text()) == ([cached], "old")
