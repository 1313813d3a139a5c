import shutil

import polars as pl
import pytest

from matinee_export.data.movie import Movie
from matinee_export.errors import InputError
from matinee_training.data.loader import read_raw_dataset

RATINGS = pl.DataFrame({"user": [1, 1], "movie": [1, 2], "rating": [1, 5]})
CAFE = Movie("1", "Café: Open, The (1995)", 1995, ("Action", "Comedy"))
GENRE_FLAGS = "0|1|0|0|0|1" + "|0" * 13
LAYOUTS = {
    "ml-100k": {
        "u.data": "1\t1\t5\t881250949\n1\t2\t1\t881250950\n",
        "u.item": f"1|{CAFE.title}|01-Jan-1995||url|{GENRE_FLAGS}\n2|unknown||||1{'|0' * 18}\n",
        "u1.base": "",
    },
    "ml-1m": {
        "ratings.dat": "1::1::5::881250949\n1::2::1::881250950\n",
        "movies.dat": f"1::{CAFE.title}::Action|Comedy\n2::unknown::\n",
        "users.dat": "",
    },
    "ml-latest": {
        "ratings.csv": "userId,movieId,rating,timestamp\n1,1,5.0,881250949\n1,2,1.0,881250950\n",
        "movies.csv": f'movieId,title,genres\n1,"{CAFE.title}",Action|Comedy\n'
        "2,unknown,(no genres listed)\n",
        "tags.csv": "userId,movieId,tag,timestamp\n1,1,cosy,1\n2,1,Paris,1\n3,1,paris,1\n",
        "links.csv": "movieId,imdbId,tmdbId\n1,0114709,862\n2,,\n",
    },
}


def read_movies_text(content, directory):
    (directory / "films.txt").write_text(content, "utf-8")
    return read_raw_dataset(RATINGS, directory / "films.txt")


@pytest.mark.parametrize("is_zipped", [False, True])
@pytest.mark.parametrize("name", LAYOUTS)
def test_read_catalog_supports_movielens_layouts(name, is_zipped, tmp_path):
    (path := tmp_path / name).mkdir()
    for file, content in LAYOUTS[name].items():
        (path / file).write_text(content, "utf-8" if name == "ml-latest" else "latin-1")
    source, summary = read_raw_dataset(
        shutil.make_archive(path, "zip", tmp_path, name) if is_zipped else path
    )
    extras = {"tags": ("paris", "cosy"), "imdb_id": "tt0114709"} if name == "ml-latest" else {}
    assert source.movies == [CAFE._replace(**extras), Movie("2", "unknown")]
    assert source.events.rows() == [("1", "1", 1, 881250949), ("1", "2", 0, 881250950)]
    assert summary.warnings == []


def test_read_movies_parses_every_column(tmp_path):
    source, summary = read_movies_text(
        "Labels,Keywords,Release Date,Name,ID,Genre,imdb_id\n"
        'uk|kids,"Lee, Ang|sea",2012-11-21,None,1,Drama,tt0454876\n,,,Unrated (1990),3,,\n',
        tmp_path,
    )
    assert source.movies == [
        Movie("1", "None", 2012, ("Drama",), ("Lee, Ang", "sea"), ("uk", "kids"), "tt0454876"),
        Movie("3", "Unrated (1990)", 1990),
    ]
    assert summary.movies_without_title == 1


@pytest.mark.parametrize(
    "cell",
    [
        "Action|Comedy",
        "Action, Comedy",
        "Action;Comedy;Action",
        "['Action', 'Comedy']",
        '[{"id": 28, "name": "Action"}, {"id": 35, "name": "Comedy"}]',
        ["Action", "Comedy"],
    ],
)
def test_read_movies_parses_genre_list_formats(cell):
    source, _ = read_raw_dataset(RATINGS, pl.DataFrame({"movie_id": [1], "genres": [cell]}))
    assert source.movies[0].genres == ("Action", "Comedy")


def test_read_movies_keeps_literal_quotes_in_tsv(tmp_path):
    source, _ = read_movies_text('1\t"Great" Cats\n2\t12" Single\n', tmp_path)
    assert [movie.title for movie in source.movies] == ['"Great" Cats', '12" Single']


def test_read_raw_dataset_reads_movie_columns_of_ratings():
    source, summary = read_raw_dataset(RATINGS.with_columns(title=pl.Series(["A (1990)", None])))
    assert source.movies == [Movie("1", "A (1990)", 1990), Movie("2")]
    assert summary.ignored_columns == []


def test_read_movies_warns_about_duplicates_years_and_unmatched_ids(tmp_path):
    source, summary = read_movies_text("id,title,year\nm1,A,1990\nm1,B,soon\n", tmp_path)
    assert source.movies == [Movie("m1", "B")]
    for fragment in (
        "described again",
        "'soon' is not a year",
        "no rated movie is in the movies file",
    ):
        assert fragment in str(summary)


@pytest.mark.parametrize("content", ["1,2003,Dinosaur Planet\n", "1,Dinosaur Planet,2003\n"])
def test_read_movies_rejects_year_column_without_header(content, tmp_path):
    with pytest.raises(InputError, match="add a header"):
        read_movies_text(content, tmp_path)


def test_read_movies_parses_availability_and_attributes(tmp_path):
    source, _ = read_movies_text(
        "id,title,Available From,available_until,Poster,attribute.Runtime,attributed_to\n"
        "1,A,1971-01-01,9999-12-31,https://example.com/a.jpg,91,x\n2,B,,,,,\n",
        tmp_path,
    )
    attributes = (("Runtime", "91"), ("poster_url", "https://example.com/a.jpg"))
    window = {"available_from": 31_536_000, "available_until": 253_402_214_400}
    assert source.movies == [Movie("1", "A", attributes=attributes, **window), Movie("2", "B")]
