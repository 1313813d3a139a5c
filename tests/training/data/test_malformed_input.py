import json

import polars as pl
import pytest
import xlsxwriter

from matinee_export.data.movie import Movie
from matinee_export.data.movie_validation import InvalidMovieError, normalize_movie
from matinee_export.errors import InputError
from matinee_training.data.loader import read_pairs, read_raw_dataset
from matinee_training.data.options import ReadOptions

RATINGS = pl.DataFrame({"user": [1, 1], "movie": [1, 2], "rating": [1, 5]})


@pytest.fixture
def write_file(tmp_path):
    def write_content(content):
        (path := tmp_path / "input").write_bytes(content.encode(errors="surrogateescape"))
        return path

    return write_content


def build_reviews(reviews):
    rows = (f"1,{i},{1 + i % 5},{reviews.get(i, 'ok')}\n" for i in range(2, 202))
    return "user,movie,rating,review\n" + "".join(rows)


@pytest.mark.parametrize("end", [61, 190])
def test_read_delimited_rejects_stray_quotes_naming_both_lines(end, write_file):
    with pytest.raises(InputError, match=f"line 60 has a stray.* line {end};"):
        read_raw_dataset(write_file(build_reviews({60: '"Great film', end: 'I own the 12"'})))


def test_read_delimited_rejects_stray_quotes_in_movies(write_file):
    with pytest.raises(InputError, match=r"line 2 has a stray.* line 4;"):
        read_raw_dataset(RATINGS, write_file('id,title,genres\n1,"A,War\n2,B,War\n3,12",War\n'))


@pytest.mark.parametrize(
    "reviews", [{60: '"Great\nfun, long, loud, odd"'}, {60: '12" disc', 90: '7" disc'}]
)
def test_read_delimited_keeps_all_rows_around_valid_quotes(reviews, write_file):
    assert read_raw_dataset(write_file(build_reviews(reviews)))[1].ratings == 200


@pytest.mark.parametrize("delimiter", [",", "\t", "::", " "])
def test_read_delimited_ignores_and_names_truncated_last_row(delimiter, write_file):
    content = "user,movie,rating\n1,1,1\n1,2,5\n401,521".replace(",", delimiter)
    summary = read_raw_dataset(write_file(content))[1]
    assert (summary.ratings, summary.watches) == (2, 0)
    assert "line 4 is ignored" in summary.warnings[0]


def test_read_raw_dataset_rejects_undecodable_byte_quoting_its_context(write_file):
    with pytest.raises(InputError, match=r"1,150,1,caf\\x81.*--encoding"):
        read_raw_dataset(write_file(build_reviews({150: "caf\udc81"}) + "José,1,1,ok\n"))


@pytest.mark.parametrize("dtype", [pl.Int8, pl.UInt8, pl.Int16, pl.UInt16, pl.UInt64])
def test_read_pairs_accepts_any_integer_width(dtype, tmp_path):
    pl.DataFrame({"user": [127], "movie": [0]}).cast(dtype).write_parquet(path := tmp_path / "p")
    assert read_pairs(path).rows() == [("127", "0")]


def test_read_json_skips_ignored_objects_and_unifies_batch_types(write_file):
    users = [*range(10_000), "ana"]
    records = ({"user": user, "movie": 1, "context": {f"k{user}": 1}} for user in users)
    path = write_file("\n".join(map(json.dumps, records)))
    assert read_pairs(path)["user_id"].to_list() == list(map(str, users))


def test_read_json_limits_nesting(write_file):
    with pytest.raises(InputError, match=r"line 1 .* 200 levels"):
        read_pairs(write_file('{"user": 1, "movie": 1, "x": ' + "[" * 5_000 + "]" * 5_000 + "}"))


@pytest.mark.parametrize("line", [2, 150])
def test_read_delimited_limits_line_length(line, write_file):
    with pytest.raises(InputError, match=f"line {line} exceeds the limit"):
        read_pairs(write_file(build_reviews({line: "x" * (17 << 20)})))


def test_read_workbook_limits_sheet_extent(tmp_path):
    with xlsxwriter.Workbook(path := tmp_path / "book.xlsx") as workbook:
        RATINGS.write_excel(workbook, sheet := workbook.add_worksheet())
        sheet.write("XFD1048576", 1)
    with pytest.raises(InputError, match="1,048,576 rows and 16,384 columns"):
        read_pairs(path)


def test_read_workbook_prefers_visible_sheet(tmp_path):
    with xlsxwriter.Workbook(path := tmp_path / "book.xlsx") as workbook:
        RATINGS.head(1).write_excel(workbook, old := workbook.add_worksheet())
        RATINGS.write_excel(workbook, current := workbook.add_worksheet())
        current.activate()
        old.hide()
    assert len(read_pairs(path)) == 2


def test_read_movies_limits_title_size(write_file):
    with pytest.raises(InputError, match="line 3: title must be at most 1,024 bytes"):
        read_raw_dataset(RATINGS, write_file(f"id,title\n1,A\n2,{'x' * 5_000_000}\n"))


def test_normalize_movie_trims_names_takes_year_from_title_and_limits_lists():
    movie = normalize_movie(Movie("1", " Tin Orbit (2031)", genres=("Horror ", "Horror", "")))
    assert movie == Movie("1", "Tin Orbit (2031)", 2031, ("Horror",))
    with pytest.raises(InvalidMovieError, match="genres must be at most 1,024 bytes in total"):
        normalize_movie(Movie("1", genres=tuple(map(str, range(1_000)))))


def test_summary_names_shared_titles_without_shared_imdb_id(write_file):
    content = (
        "id,title,imdb_id\n1,A (1990),tt1\n2,A (1990),1\n3,B (1990),\n4,b (1990),\n5,B (1991),\n"
    )
    (warning,) = read_raw_dataset(RATINGS, write_file(content))[1].warnings
    assert warning.endswith("separate movies: 'B (1990)' (ids 3, 4)")


def test_read_movies_ignores_markdown_fence(write_file):
    dataset, _ = read_raw_dataset(RATINGS, write_file("```csv\nid,title\n1,A\n```\n"))
    assert dataset.movies == [Movie("1", "A")]


def test_normalize_movie_rejects_nul_in_title():
    with pytest.raises(InvalidMovieError, match="NUL"):
        normalize_movie(Movie("1", "A\0"))


@pytest.mark.parametrize("delimiter", ["\t", ","])
def test_read_raw_dataset_rejects_ratings_shifted_by_a_doubled_delimiter(delimiter, write_file):
    path = write_file("3,1,,4\n3,2,,2\n4,1,,5\n".replace(",", delimiter))
    with pytest.raises(InputError, match=r"column 3 is empty.* --rating-column 4"):
        read_raw_dataset(path)
    _, summary = read_raw_dataset(path, options=ReadOptions(rating_column="4"))
    assert (summary.ratings, summary.undated) == (3, 3)
    assert read_raw_dataset(write_file("3,1,,1600000000\n3,2,,1600000001\n"))[1].watches == 2


def test_read_raw_dataset_rejects_a_small_number_among_dates(write_file):
    with pytest.raises(InputError, match=r"line 3.* --time-column none"):
        read_raw_dataset(write_file("user,movie,time\n1,1,2021-01-29\n1,2,81\n"))
