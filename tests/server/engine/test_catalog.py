import cProfile
import pstats

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from matinee_export.data.inverted_index import extract_terms
from matinee_export.data.movie import Movie
from matinee_server.domain.errors import RequestError
from matinee_server.domain.events import Changes, Event
from matinee_server.domain.filters import Filter
from matinee_server.domain.requests import ListRequest
from matinee_server.engine.catalog import Catalog
from matinee_server.engine.engine import Engine
from tests.support.engine_factory import (
    SumOfMovies,
    format_movie_id,
    generate_vectors,
    make_dataset,
    make_engine,
)

# Movies 0 to 2 are duplicates, and so are 3 and 4. Movie 7 has a zero vector.
IMDB_IDS = ["tt1", "tt1", "tt1", "tt2", "tt2", "tt3", "", ""]
MOVIES = [
    Movie(format_movie_id(i), f"Quiet Harbour {i}", labels=(f"x{i % 2}",), imdb_id=imdb_id)
    for i, imdb_id in enumerate(IMDB_IDS)
]
HISTORIES = {"a": {1: 1.0}, "b": {1: 1.0, 3: 1.0}, "c": {5: 1.0}}
index_sets = st.sets(st.integers(0, len(MOVIES) - 1), max_size=4)


@pytest.fixture(scope="module")
def version(tmp_path_factory):
    vectors = generate_vectors(len(MOVIES))
    vectors[7] = 0
    directory = tmp_path_factory.mktemp("version")
    return make_engine(SumOfMovies(vectors), make_dataset(HISTORIES, MOVIES), directory).version


@pytest.fixture(scope="module")
def shared_engine(version):
    return Engine(version)


def get_groups(indices):
    return [IMDB_IDS[index] or str(index) for index in indices]


def format_ids(indices):
    return tuple(map(format_movie_id, sorted(indices)))


@given(
    user=st.sampled_from([*HISTORIES, ""]),
    labels=st.sampled_from([(), ("x0",), ("x1",)]),
    allowlist=index_sets,
    excluded=index_sets,
    hidden=index_sets,
)
def test_pages_contain_each_imdb_id_once(shared_engine, user, labels, allowlist, excluded, hidden):
    flags = {movie.movie_id: index in hidden for index, movie in enumerate(MOVIES)}
    shared_engine.apply_changes(Changes(hidden=flags))
    passing = {i for i in allowlist or range(len(MOVIES)) if set(labels) <= set(MOVIES[i].labels)}
    expected = {*get_groups(passing - hidden)} - {
        *get_groups([*HISTORIES.get(user, ()), *excluded])
    }
    movie_filter = Filter(
        labels=labels, movie_ids=format_ids(allowlist), exclude_movie_ids=format_ids(excluded)
    )
    request, listed = ListRequest(user, 2, filter=movie_filter), []
    while True:
        (page,) = shared_engine.recommend([request])
        listed += page.movies
        if not page.next_page_token:
            break
        request = request._replace(page_token=page.next_page_token)
    assert sorted(get_groups(listed)) == sorted(expected)
    assert set(listed) <= passing - hidden


def test_duplicates_are_one_movie_in_every_kind_of_list(version):
    engine = Engine(version)
    engine.apply_changes(Changes(1, movies=[Movie(format_movie_id(2), "Quiet Harbour Restored")]))
    assert sorted(engine.recommend([ListRequest()])[0].movies) == [1, 3, 5, 6, 7]
    assert sorted(engine.find_similar_movies(format_movie_id(0), 10).movies) == [3, 5, 6, 7]
    assert len(engine.search_movies("quiet", 10)) == 5
    assert [movie.imdb_id for movie in engine.search_movies("restored", 10)] == ["tt1"]
    rows = [ListRequest(filter=Filter(labels=(label,))) for label in ("x0", "x1")]
    first, second = engine.recommend(rows, distinct=True)
    assert (sorted(first.movies), sorted(second.movies)) == ([0, 4, 6], [5, 7])

    # A change to the movies file arrives as an upsert with an IMDb id.
    added = Movie("new", imdb_id="tt3")
    engine.apply_changes(Changes(2, [Event("d", "new", None, 1.0)], movies=[added]))
    assert sorted(engine.recommend([ListRequest("d")])[0].movies) == [1, 3, 6, 7]


def test_find_similar_movies_is_empty_for_zero_vector(version):
    engine = Engine(version)
    assert engine.find_similar_movies(format_movie_id(7), 10).movies == []
    with pytest.raises(RequestError, match="exclude_genres"):
        engine.find_similar_movies(format_movie_id(7), 10, Filter(exclude_genres=("Horor",)))


upserts = st.builds(
    lambda movie_id, title, labels: Movie(movie_id, title, labels=labels),
    movie_id=st.sampled_from([*format_ids(range(3)), "new-1", "new-2"]),
    title=st.text("qu-映画 ", max_size=6),
    labels=st.sampled_from([(), ("x0",), (" x1",)]),
)


@given(batches=st.lists(st.lists(upserts, max_size=4), max_size=4))
def test_match_terms_equals_scan_after_upserts(version, batches):
    catalog = Catalog(version)
    for batch in batches:
        catalog.upsert_movies(batch)
    terms = [extract_terms(catalog[index]) for index in range(len(catalog))]
    for query in ("label:x0", "label:x1", "word:q", "word:qu", "word:画", "name:"):
        assert catalog.match_terms([query]).tolist() == [query in own for own in terms]
        expected = [any(term.startswith(query) for term in own) for own in terms]
        assert catalog.match_terms([query], prefix=True).tolist() == expected


def test_search_movies_does_not_scan_upserts(version):
    """Counts Python calls, because a timing would be flaky."""
    engine = Engine(version)

    def count_calls():
        with cProfile.Profile() as profile:
            assert len(engine.search_movies("quiet harbour", 10)) == 5
        return pstats.Stats(profile).total_calls

    initial_count = count_calls()
    engine.apply_changes(Changes(1, movies=[Movie(f"n{n}", f"Added {n}") for n in range(3000)]))
    assert count_calls() < 2 * initial_count
    assert engine.search_movies("added 2999", 1)[0].movie_id == "n2999"


def test_upsert_of_unchanged_movie_changes_nothing(version):
    catalog = Catalog(version)
    assert not catalog.upsert_movies(MOVIES)
    assert np.array_equal(catalog.similarity_vectors, version.similarity_vectors)
