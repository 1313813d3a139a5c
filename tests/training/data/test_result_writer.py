import resource

import polars as pl
import pytest

from matinee_export.errors import InputError
from matinee_training.data.loader import read_pairs
from matinee_training.data.output_file import check_output_is_not_input
from matinee_training.data.result_writer import open_result_writer

FRAME = pl.DataFrame(
    {"user_id": ["-5", "007", "@ana"], "title": ["=1+1", "A-B", "@x"], "score": [-1.5, None, 2]}
)


def write_twice(path, before_close=lambda: None):
    with open_result_writer(path) as writer:
        writer.write(FRAME)
        writer.write(FRAME)
        before_close()


def test_parquet_writer_preserves_frames(tmp_path):
    write_twice(tmp_path / "out.parquet")
    assert pl.read_parquet(tmp_path / "out.parquet").equals(pl.concat([FRAME, FRAME]))
    assert [path.name for path in tmp_path.iterdir()] == ["out.parquet"]


def test_csv_writer_escapes_formulas(tmp_path):
    write_twice(tmp_path / "out.CSV")
    rows = ["-5,'=1+1,-1.5", "007,A-B,", "'@ana,'@x,2.0"]
    assert (tmp_path / "out.CSV").read_text().splitlines() == ["user_id,title,score", *rows * 2]


@pytest.mark.parametrize("name", ["out.csv", "out.parquet"])
def test_open_writer_keeps_existing_file_on_error(name, tmp_path):
    (tmp_path / name).write_text("old")
    with pytest.raises(ZeroDivisionError):
        write_twice(tmp_path / name, before_close=lambda: 1 / 0)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


def test_open_writer_rejects_unknown_suffix(tmp_path):
    with pytest.raises(InputError, match=r"\.csv or \.parquet"):
        write_twice(tmp_path / "out.xlsx")


def test_csv_writer_escapes_formula_ids_reversibly(tmp_path):
    ids = ['=HYPERLINK("x")', "'=a", "''@a", "'a", "-5", "'-5", "+a"]
    frame = pl.DataFrame({"user_id": ids, "movie_id": pl.Series(ids, dtype=pl.Categorical)})
    with open_result_writer(path := tmp_path / "out.csv") as writer:
        writer.write(frame)
    for column in pl.read_csv(path):
        assert [id_ for id_ in column if id_[0] != "'"] == ["-5"]
    assert read_pairs(path).rows() == frame.rows()


def test_open_writer_follows_link_and_keeps_mode(tmp_path):
    (target := tmp_path / "target").touch(0o600)
    (link := tmp_path / "out.csv").symlink_to(target)
    write_twice(link)
    assert link.is_symlink()
    assert (target.stat().st_mode & 0o777, len(pl.read_csv(target))) == (0o600, 6)


@pytest.mark.parametrize("name", ["out.csv", "out.parquet"])
def test_open_writer_names_path_and_cause_of_write_error(name, tmp_path):
    (tmp_path / name).write_text("old")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (10, limits[1]))
    try:
        with pytest.raises(InputError, match=f"cannot write .*{name}: .*File too large"):
            write_twice(tmp_path / name)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


def test_check_output_is_not_input_detects_links_and_directory_members(tmp_path):
    (pairs := tmp_path / "pairs.csv").touch()
    (other := tmp_path / "out.csv").touch()
    (link := tmp_path / "link.csv").symlink_to(pairs)
    for output, source in ((pairs, str(pairs)), (link, pairs), (pairs, tmp_path)):
        with pytest.raises(InputError, match="is the input file"):
            check_output_is_not_input(output, None, source)
    check_output_is_not_input(other, pairs, tmp_path, FRAME)
