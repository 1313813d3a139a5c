"""Made-up files in the layouts of well-known public data sets."""

from pathlib import Path

import polars as pl
import pytest

from matinee_export.data.rating_scale import RatingScale
from matinee_export.errors import InputError
from matinee_training.data.loader import read_catalog, read_raw_dataset
from matinee_training.data.options import ReadOptions

WILD = Path(__file__).parent / "inputs" / "wild"
BOOKS = {"movie_column": "ISBN", "rating_column": "Book-Rating"}


def read_file(name, movies=None, **options):
    return read_raw_dataset(WILD / name, movies and WILD / movies, ReadOptions(**options))


@pytest.mark.parametrize(
    ("name", "options", "counts", "mean", "dates"),
    [
        ("kaggle", {}, (8, 0, 3, 4), 3, "2015-03-09 2015-03-10"),
        ("recbole", {}, (6, 0, 3, 3), 3, "1997-11-07 1998-04-04"),
        ("anime.csv", {"movie_column": "anime_id"}, (8, 4, 4, 5), 7, ""),
        ("book-crossing.csv", {**BOOKS, "unrated": 0}, (5, 7, 4, 4), 6.2, ""),
        ("book-crossing.csv", {**BOOKS, "scale": RatingScale(0, 10)}, (12, 0, 4, 4), 2.58, ""),
        ("amazon-reviews.json", {}, (5, 0, 3, 3), 3, "2014-02-01 2014-06-01"),
        ("played-at.csv", {}, (0, 5, 3, 3), None, "2024-01-05 2024-03-02"),
        (
            "personalize.csv",
            {"event_types": "rating,watch"},
            (4, 1, 3, 3),
            3.25,
            "2023-11-15 2023-11-20",
        ),
        ("gorse-feedback.csv", {}, (5, 0, 3, 3), 0.62, "2022-06-24 2022-06-26"),
        ("labels.inter", {"rating_column": "label"}, (7, 0, 3, 3), 0.43, ""),
        ("doubled-tab.tsv", {"rating_column": "4"}, (6, 0, 3, 3), 3, ""),
        ("savetxt.txt", {}, (5, 0, 3, 3), 3, ""),
        ("netflix-prize.txt", {}, (7, 0, 4, 3), 3, "2003-05-03 2005-12-26"),
        ("netflix-two-profiles.csv", {}, (0, 3, 2, 3), None, "2024-02-24 2024-03-10"),
    ],
)
def test_read_raw_dataset_reads_layout(name, options, counts, mean, dates):
    summary = read_file(name, **options)[1]
    assert (summary.ratings, summary.watches, summary.users, summary.movies) == counts
    assert summary.mean_rating == pytest.approx(mean, abs=0.005)
    assert " ".join(filter(None, (summary.first_date, summary.last_date))) == dates


@pytest.mark.parametrize(
    ("name", "arguments", "message"),
    [
        ("kaggle/ratings.csv", {"movies": "kaggle/movies_metadata.csv"}, "TMDB's ids.*links.csv"),
        (
            "played-at.csv",
            {"movies": "movies-own-names.csv"},
            "--catalog-id-column.*--title-column.*--genres-column",
        ),
        ("book-crossing.csv", BOOKS, "7 of 12 ratings are 0.*--unrated 0"),
        ("personalize.csv", {}, "click 4, rating 4, watch 2.*--event-types"),
        ("labels.inter", {}, "may be a rating.*--rating-column label"),
        ("doubled-tab.tsv", {}, "column 3 is empty.*--rating-column 4"),
        ("stray-times.csv", {}, "line 3.*--time-column none"),
        ("item-lists.txt", {}, "a user and their movies; expected one row per"),
    ],
)
def test_read_raw_dataset_rejects_ambiguous_layout(name, arguments, message):
    with pytest.raises(InputError, match=message):
        read_file(name, **arguments)


def test_kaggle_movies_are_joined_through_links():
    dataset, summary = read_file("kaggle")
    titles = {movie.movie_id: movie.title for movie in dataset.movies}
    assert titles == {
        "1": "Quiet Harbour",
        "2": "Salt and Pepper Street",
        "3": "Tin Orbit",
        "5": "Paper Wolves",
    }
    assert dataset.movies[0].genres == ("Drama", "Mystery")
    assert "lines 4 and 5" in summary.warnings[0]


def test_tmdb_ids_are_kept_if_the_ratings_use_them():
    ratings = pl.DataFrame({"user": [1], "tmdbId": [5]})
    dataset, _ = read_raw_dataset(ratings, WILD / "kaggle")
    assert [movie.movie_id for movie in dataset.movies] == ["5", "801", "2", "803"]


def test_short_movie_rows_are_not_a_broken_row(tmp_path):
    (path := tmp_path / "movies.csv").write_text("id,title,genres\n1,A\n2,B\n\n3,C\nD,War\n4,E,\n")
    assert [movie.title for movie in read_catalog(path).movies] == ["A", "B", "E"]


def test_summary_names_columns_of_movies_file():
    summary = read_file("hetrec/user_ratedmovies-timestamps.dat", "hetrec/movies.dat")[1]
    assert list(summary.movie_columns.values()) == ["id", "title", "year", "imdbID"]
    assert len(summary.ignored_movie_columns) == 6
    assert ("movies: imdb_id column", "imdbID") in summary.to_rows()


def test_options_map_columns_of_movies_file():
    options = ReadOptions(catalog_id_column="ref", title_column="libelle", genres_column="3")
    movie = read_catalog(WILD / "movies-own-names.csv", options).movies[1]
    assert (movie.movie_id, movie.title, movie.genres) == ("2", "Tin Orbit", ("Action",))


def test_recbole_genres_are_split_on_spaces():
    genres = [movie.genres for movie in read_file("recbole")[0].movies]
    assert genres == [("Drama", "Mystery"), ("Action", "Sci-Fi", "Thriller"), ("Children's",)]


def test_savetxt_ids_are_integers():
    events = read_file("savetxt.txt")[0].events
    assert events.select("user_id", "movie_id").row(0) == ("1", "101")


@pytest.mark.parametrize(
    ("marker", "live_scale"), [(-1, RatingScale(1, 10)), (-99, None), (99, None)]
)
def test_unrated_marker_is_a_watch(marker, live_scale):
    frame = pl.DataFrame({"user": 1, "movie": range(5), "rating": [marker, 1, marker, 10, 4]})
    summary = read_raw_dataset(frame, options=ReadOptions(live_scale=live_scale))[1]
    assert (summary.scale, summary.watches) == (RatingScale(1, 10), 2)
    assert "not rated" in summary.warnings[0]


def read_text(directory, text, movies=None):
    (directory / "ratings.txt").write_text(text)
    return read_raw_dataset(directory / "ratings.txt", movies)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("user,movie,click\n1,1,1\n1,2,0\n", "--rating-column click"),
        ("user,movie,interacted\n1,1,1\n1,2,0\n", "--rating-column interacted"),
        ("user,movie,my_status\n1,1,completed\n1,2,plan to watch\n", "--event-types"),
        ("1\t10,11,12\n2\t10,13\n3\t11\n", "list of movies"),
        ("0,1,2\n1,10,4\n2,11,3\n", "pandas's column numbers"),
        (",0,1,2\n0,1,10,4\n1,2,11,3\n", "pandas's column numbers"),
        ("SQLite format 3\0", "sqlite:///PATH and --query"),
    ],
)
def test_ambiguous_layout_is_rejected_in_other_spellings(text, message, tmp_path):
    with pytest.raises(InputError, match=message):
        read_text(tmp_path, text)


def test_status_column_separates_saves_from_watches(tmp_path):
    summary = read_text(tmp_path, "user,movie,status\n1,1,watched\n1,2,watchlist\n")[1]
    assert (summary.watches, summary.other_actions) == (1, {"save": 1})


@pytest.mark.parametrize(("title", "expected_titles"), [("Awful", []), ("Heat", ["Heat"])])
def test_review_headline_is_not_a_movie_title(title, expected_titles, tmp_path):
    text = f"user,asin,rating,title,text\na,B1,4,Heat,x\nb,B1,1,{title},y\n"
    assert [movie.title for movie in read_text(tmp_path, text)[0].movies] == expected_titles


def test_tmdb_catalog_with_few_columns_is_rejected(tmp_path):
    movies = pl.DataFrame({"id": [2], "title": ["Ariel"], "overview": ["x"], "vote_count": [3]})
    with pytest.raises(InputError, match="TMDB's ids"):
        read_text(tmp_path, "user,movie\n1,2\n", movies)
