import pytest
from hypothesis import given
from hypothesis import strategies as st
from rapidfuzz.distance import OSA

from matinee_export.data import inverted_index
from matinee_export.data.movie import Movie
from matinee_export.data.titles import normalize_title
from matinee_export.format.model_version import ModelVersion
from matinee_export.writer import version_writer
from matinee_server.domain.errors import RequestError
from matinee_server.domain.events import Changes
from matinee_server.domain.filters import Filter
from matinee_server.engine.engine import Engine
from tests.support.engine_factory import (
    SumOfMovies,
    format_movie_id,
    generate_vectors,
    make_dataset,
    make_engine,
)

TITLES = [
    ("Matrix Reloaded, The (2003)", 2003),
    ("Matrix, The (1999)", 1999),
    ("Amélie (Fabuleux destin d'Amélie Poulain, Le) (2001)", 2001),
    ("Sabrina (1995)", 1995),
    ("Sabrina (1954)", 1954),
]


@pytest.fixture
def engine(tmp_path):
    movies = [Movie(format_movie_id(index), *fields) for index, fields in enumerate(TITLES)]
    dataset = make_dataset({"fan": {0: 1.0, 3: 1.0}}, movies)
    return make_engine(SumOfMovies(generate_vectors(len(movies))), dataset, tmp_path)


def search_years(engine, query, movie_filter=None):
    return [movie.year for movie in engine.search_movies(query, 10, movie_filter)]


def test_search_movies_normalizes_query_and_ranks_closest_match_first(engine):
    for query in ("the matrix", "MATRIX, THE", "matrix"):
        assert search_years(engine, query) == [1999, 2003]
    assert search_years(engine, "matr") == [2003, 1999]
    assert search_years(engine, "amelie") == search_years(engine, "le fabuleux destin") == [2001]
    assert search_years(engine, "sabrina") == [1995, 1954]
    assert (
        search_years(engine, "Sabrina (1954)")
        == search_years(engine, "sabrina 1954")
        == [1954, 1995]
    )
    assert search_years(engine, "casablanca") == []
    with pytest.raises(RequestError, match="query"):
        search_years(engine, " ?")


def test_search_movies_applies_filters_and_changes(engine):
    assert search_years(engine, "sabrina", Filter(max_year=1960)) == [1954]
    assert search_years(engine, "sabrina", Filter(movie_ids=(format_movie_id(3),))) == [1995]
    edits = [
        Movie("new", "The Matrix Resurrections", 2021),
        Movie(format_movie_id(0), "Renamed", 2003),
    ]
    engine.apply_changes(Changes(1, movies=edits, hidden={format_movie_id(1): True}))
    assert search_years(engine, "matr") == [2021]


@pytest.mark.parametrize("is_upserted", [False, True])
def test_search_movies_corrects_typing_errors_and_finds_tags(tmp_path, is_upserted):
    movies = [
        Movie(format_movie_id(0), "Big", 1988, tags=("actor:Tom Hanks",)),
        Movie(format_movie_id(1), "Two Actors", 2000, tags=("Tom Cruise", "Colin Hanks")),
        Movie(format_movie_id(2), "Matrix Reloaded, The", 2003),
        Movie(format_movie_id(3), "Matrix, The", 1999, tags=("cyberpunk",)),
        Movie(format_movie_id(4), "Cyberpunk", 1990),
        Movie(format_movie_id(5), "Banks", 2010),
    ]
    trained = [Movie(movie.movie_id) for movie in movies] if is_upserted else movies
    dataset = make_dataset({"fan": {1: 1.0, 2: 1.0, 3: 1.0}}, trained)
    engine = make_engine(SumOfMovies(generate_vectors(len(movies))), dataset, tmp_path)
    engine.apply_changes(Changes(1, movies=movies))
    for query in ("matrx", "the mtarix", "teh matrix", "matrixx", "matrx 1999"):
        assert search_years(engine, query) == [1999, 2003]
    assert search_years(engine, "matrx relaoded") == [2003]
    assert search_years(engine, "tom hanks") == search_years(engine, "tom hnaks") == [1988, 2000]
    assert search_years(engine, "cyberpunk") == search_years(engine, "ciberpnk") == [1990, 1999]
    assert search_years(engine, "banks") == [2010]  # A correct word is not corrected.
    assert search_years(engine, "bog") == []  # Too short to correct.
    engine.apply_changes(Changes(2, movies=[Movie(format_movie_id(3), in_catalog=False)]))
    assert search_years(engine, "matrx") == [2003]


@given(st.lists(st.text("abcé1", min_size=1, max_size=6), min_size=1), st.integers(1, 2))
def test_find_similar_terms_equals_brute_force(words, max_edits):
    query, *others = words
    arrays = inverted_index.build_inverted_index(Movie("", f"x {word}") for word in others)
    index = inverted_index.InvertedIndex(arrays)
    indexed = {word for other in others for word in ("x", normalize_title(other))}
    distances = {f"word:{word}": OSA.distance(query, word) for word in indexed}
    expected = {term: edits for term, edits in distances.items() if edits <= max_edits}
    assert index.find_similar_terms(f"word:{query}", max_edits) == expected


SPELLING_TITLES = [
    "Walled In (2009)",
    "Spider-Man 2 (2004)",
    "Last Confidential Report",
    "Alien (1979)",
    "WALL·E (2008)",
    "Spider-Man (2002)",
    "X-Men (2000)",
    "L.A. Confidential (1997)",
    "Brothers (Brødre) (2004)",
    "Dead Snow (Død snø) (2009)",
    "Heart in Winter, A (Un coeur en hiver) (1992)",
    "海辺の小さな映画館",
    "山里的最后一场电影",
    "劇場版ポケットモンスターXY光輪の超魔神",
    "แฟนฉันรักเธอ",
    "Godfather: Part II, The",
    "Shrek 2",
]


@pytest.fixture(scope="module", params=["trained", "format-2", "upserted"])
def spelling_engine(request, tmp_path_factory):
    directory = tmp_path_factory.mktemp("version")
    movies = [
        Movie(format_movie_id(index), title, genres=("Drama", "Film  Noir "), labels=(" uk",))
        for index, title in enumerate(SPELLING_TITLES)
    ]
    trained = len(movies) if request.param == "upserted" else movies
    dataset = make_dataset({"fan": dict.fromkeys(range(4), 1.0)}, trained)
    with pytest.MonkeyPatch.context() as patch:
        if request.param == "format-2":  # It has untrimmed records, and lacks the newer terms.
            patch.setattr(version_writer, "trim_movie", lambda movie: movie)
            patch.setattr(inverted_index, "extract_terms", lambda movie: {"word:stale"})
        engine = make_engine(SumOfMovies(generate_vectors(len(movies))), dataset, directory)
    if request.param == "format-2":
        manifest = engine.version.manifest.model_copy(update={"format_version": 2})
        (directory / "manifest.json").write_bytes(manifest.serialize())
        return Engine(ModelVersion(directory))
    engine.apply_changes(Changes(1, movies=movies if request.param == "upserted" else []))
    return engine


@pytest.mark.parametrize(
    ("query", "expected"),
    [
        ("walle", [4, 0]),
        ("wall-e", [4]),
        ("spiderman", [5, 1]),
        ("spider man", [5, 1]),
        ("spiderman 2", [1]),
        ("xmen", [6]),
        ("LA Confidential", [7, 2]),
        ("ien", []),
        ("lien", [3]),  # One edit away.
        ("brodre", [8]),
        ("dod sno", [9]),
        ("cœur en hiver", [10]),
        ("映画館", [11]),
        ("电影", [12]),
        ("館映", []),
        ("版ポケットモンスターXY光輪", [13]),
        ("xy 魔神", [13]),
        ("ฉันรัก", [14]),
        ("godfather 2", [-2]),
        ("shrek ii", [-1]),
    ],
)
def test_search_movies_matches_other_spellings(spelling_engine, query, expected):
    titles = [movie.title for movie in spelling_engine.search_movies(query, 10)]
    assert titles == [SPELLING_TITLES[index] for index in expected]


def test_catalog_trims_names_and_reads_year_from_title(spelling_engine):
    movie_filter = Filter(genres=("film noir",), labels=("uk",), min_year=1979)
    (movie,) = spelling_engine.search_movies("alien", 10, movie_filter)
    assert (movie.year, movie.genres, movie.labels) == (1979, ("Drama", "Film Noir"), ("uk",))
    assert spelling_engine.search_movies("alien", 10, Filter(exclude_genres=("Film Noir",))) == []
