import time

import pytest

from matinee_export.data.movie import Movie
from matinee_export.data.title_matching import TitleQuery
from matinee_export.writer import version_writer
from matinee_server.engine.catalog import Catalog
from matinee_server.engine.movie_matching import match_movies
from matinee_server.engine.steps import run_steps
from tests.support.engine_factory import (
    SumOfMovies,
    format_movie_id,
    generate_vectors,
    make_dataset,
    make_engine,
)

START = time.time() + 10_000
MOVIES = [
    Movie(
        format_movie_id(0), "Heat", 1995, tags=("heist",), imdb_id="tt1", attributes=(("k", "v"),)
    ),
    Movie(format_movie_id(1), "Window", 1950, available_from=START, available_until=START + 10),
    Movie(format_movie_id(2), "Recent", 2020),
    Movie(format_movie_id(3), "Added", 1940, added_time=1e9),
]


def build_version(directory):
    dataset = make_dataset({"fan": {0: 1.0}}, MOVIES)
    return make_engine(SumOfMovies(generate_vectors(len(MOVIES))), dataset, directory).version


@pytest.fixture(scope="module")
def version(tmp_path_factory):
    return build_version(tmp_path_factory.mktemp("times"))


def test_visible_follows_the_clock(version):
    catalog = Catalog(version)
    assert [catalog[index] for index in range(len(MOVIES))] == MOVIES
    states = [(catalog.update_availability(START + t), catalog.visible[1]) for t in (-1, 0, 9, 10)]
    assert states == [(False, False), (True, True), (False, True), (True, False)]
    catalog.set_hidden({MOVIES[1].movie_id: False})
    assert not catalog.visible[1]


def test_visible_follows_a_clock_that_is_set_back(version):
    catalog = Catalog(version)
    catalog.update_availability(START + 1)
    assert catalog.visible[1]
    assert catalog.update_availability(START - 1)
    assert not catalog.visible[1]


def test_by_newness_takes_the_latest_of_release_addition_and_availability(version):
    catalog = Catalog(version)
    assert catalog.by_newness.tolist() == [1, 2, 3, 0]
    catalog.upsert_movies([Movie("new", "Old", 1930, added_time=START - 1)])
    assert catalog.by_newness.tolist() == [1, 4, 2, 3, 0]


def test_match_movies_prefers_the_imdb_id(version):
    queries = [TitleQuery("Recent", imdb_id="tt1"), TitleQuery("Heat", imdb_id="tt2")]
    assert run_steps(match_movies(Catalog(version), queries)) == [MOVIES[:1], []]


def test_version_without_tag_terms_or_time_columns_is_completed(tmp_path, monkeypatch):
    build_index, build_columns = (
        version_writer.build_inverted_index,
        version_writer.build_movie_columns,
    )

    def build_old_index(movies):
        arrays = build_index(movie._replace(tags=()) for movie in movies)
        return {name: array for name, array in arrays.items() if not name.startswith("term_")}

    def build_old_columns(movies):
        return {name: build_columns(movies)[name] for name in ("years", "imdb_keys", "in_catalog")}

    monkeypatch.setattr(version_writer, "build_inverted_index", build_old_index)
    monkeypatch.setattr(version_writer, "build_movie_columns", build_old_columns)
    catalog = Catalog(build_version(tmp_path))
    assert catalog.get_postings("tag:heist").tolist() == [0]
    assert catalog.find_similar_terms("word:haet", 1) == {"word:heat": 1}
    assert catalog.by_newness.tolist() == [2, 0, 1, 3]
