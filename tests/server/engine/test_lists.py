import tracemalloc

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from matinee_export.data.events import hash_id
from matinee_export.data.movie import Movie
from matinee_export.format.model_version import ModelVersion
from matinee_export.inference.onnx_session import OnnxSession
from matinee_server.domain.errors import NotFoundError, RequestError
from matinee_server.domain.events import Changes, Event, Tombstone
from matinee_server.domain.filters import Filter
from matinee_server.domain.requests import ListRequest
from matinee_server.engine.engine import Engine
from matinee_server.engine.pagination import encode_page_token
from matinee_server.engine.steps import MAX_STEP_WORK, run_steps
from matinee_server.engine.user_state import UserStates
from tests.support.engine_factory import (
    SumOfMovies,
    format_movie_id,
    generate_vectors,
    make_dataset,
    make_engine,
)

MOVIE_COUNT = 6000
GENRES = ("Drama", "Comedy", "Horror")
MOVIES = [
    Movie(
        format_movie_id(index),
        year=1950 + index % 70 if index % 11 else None,
        genres=(GENRES[index % 3],),
        tags=(f"t{index % 7}",),
        labels=tuple(f"x{n}" for n in (2, 5, 500) if index % n == 0),
    )
    for index in range(MOVIE_COUNT)
]
HISTORIES = {
    "one": {7: 1.0},
    "few": {1: 1.0, 2: 0.0, 3: 0.75, 4: None},
    "zero": {5: 0.5},
    "heavy": {index: index % 5 / 4 for index in range(5000)},
    "all-but-two": dict.fromkeys(range(2, MOVIE_COUNT), 1.0),
    "all": dict.fromkeys(range(MOVIE_COUNT), 1.0),
}
VECTORS = generate_vectors(MOVIE_COUNT)


@pytest.fixture(scope="module")
def engine(tmp_path_factory):
    directory = tmp_path_factory.mktemp("version")
    return make_engine(SumOfMovies(VECTORS), make_dataset(HISTORIES, MOVIES), directory)


@pytest.fixture
def mutable_engine(engine):
    return Engine(ModelVersion(engine.version.path))


def recommend_one(engine, *arguments, **fields):
    (result,) = engine.recommend([ListRequest(*arguments, **fields)])
    if isinstance(result, RequestError):
        raise result
    return result


def matches_filter(movie, movie_filter):
    return (
        (not movie_filter.genres or movie.genres[0] in movie_filter.genres)
        and movie.genres[0] not in movie_filter.exclude_genres
        and set(movie_filter.labels) <= set(movie.labels)
        and (not movie_filter.any_labels or set(movie_filter.any_labels) & set(movie.labels))
        and not set(movie_filter.exclude_labels) & set(movie.labels)
        and (not movie_filter.tags or movie.tags[0] in movie_filter.tags)
        and (movie_filter.min_year is None or (movie.year or 0) >= movie_filter.min_year)
        and (movie_filter.max_year is None or (movie.year or 9999) <= movie_filter.max_year)
        and (not movie_filter.movie_ids or movie.movie_id in movie_filter.movie_ids)
        and movie.movie_id not in movie_filter.exclude_movie_ids
    )


def generate_tuples(values, max_size):
    return st.lists(values, max_size=max_size).map(tuple)


movie_ids = st.integers(0, MOVIE_COUNT + 20).map(format_movie_id)
years = st.none() | st.integers(1945, 2025)
filters = st.builds(
    Filter,
    genres=generate_tuples(st.sampled_from(GENRES), 2),
    exclude_genres=generate_tuples(st.sampled_from(GENRES), 1),
    labels=generate_tuples(st.sampled_from(["x2", "x5", "x500"]), 2),
    min_year=years,
    max_year=years,
    movie_ids=st.just(()) | generate_tuples(movie_ids, 30),
    exclude_movie_ids=generate_tuples(movie_ids, 30),
    min_predicted_rating=st.none(),
    any_labels=generate_tuples(st.sampled_from(["x2", "x5", "x500", "misspelled"]), 2),
    exclude_labels=generate_tuples(st.sampled_from(["x2", "x5", "x500"]), 1),
    tags=st.just(()) | generate_tuples(st.sampled_from(["t0", "t1", "misspelled"]), 2),
    include_watched=st.booleans(),
)


@given(
    user=st.sampled_from([*HISTORIES, "unknown"]),
    length=st.sampled_from([1, 10, 37, 300]),
    movie_filter=filters,
    diversity=st.sampled_from([0, 0, 0.5, 1]),
)
def test_page_token_returns_each_eligible_movie_once(engine, user, length, movie_filter, diversity):
    eligible = {i for i, movie in enumerate(MOVIES) if matches_filter(movie, movie_filter)}
    if not movie_filter.include_watched:
        eligible -= HISTORIES.get(user, {}).keys()
    token = ""
    for _ in range(3):
        page = recommend_one(
            engine, user, length, filter=movie_filter, diversity=diversity, page_token=token
        )
        assert len(set(page.movies)) == len(page.movies) == min(length, len(eligible))
        assert set(page.movies) <= eligible
        eligible -= set(page.movies)
        token = page.next_page_token
        assert bool(token) == bool(eligible)
        if not token:
            break


def test_recommend_returns_exact_top_k(engine):
    scores = VECTORS @ VECTORS[7]
    scores[7] = -np.inf
    assert recommend_one(engine, "one").movies == np.argsort(-scores)[:10].tolist()


@pytest.mark.parametrize(
    ("user", "length"), [("zero", 10), ("heavy", 10), ("all-but-two", 2), ("all", 0)]
)
def test_recommend_returns_remaining_movies_for_extreme_histories(engine, user, length):
    movies = recommend_one(engine, user).movies
    assert len(set(movies) - HISTORIES[user].keys()) == len(movies) == length
    assert min(movies, default=0) >= 0


def test_recommend_batch_equals_single_requests(engine):
    requests = [ListRequest(user) for user in (*HISTORIES, "unknown")]
    assert [result.movies for result in engine.recommend(requests)] == [
        recommend_one(engine, request.user_id).movies for request in requests
    ]


def test_recommend_returns_popular_movies_for_anonymous_user(engine):
    result = recommend_one(engine, "unknown")
    assert not result.personal
    assert result.scores == sorted(engine.version.popularity, reverse=True)[:10]


@pytest.mark.parametrize("user", ["one", "unknown"])
def test_min_predicted_rating_returns_all_matching_movies(engine, user):
    unwatched = [index for index in range(MOVIE_COUNT) if index not in HISTORIES.get(user, ())]
    ratings = np.array(
        engine.predict_ratings(user, [format_movie_id(index) for index in unwatched]).ratings
    )
    threshold = np.sort(ratings)[-4] + 1e-6 * (-1 if user == "one" else 1)
    result = recommend_one(engine, user, filter=Filter(min_predicted_rating=float(threshold)))
    assert sorted(result.movies) == [unwatched[i] for i in np.flatnonzero(ratings >= threshold)]
    assert len(result.movies) == (4 if user == "one" else 0)


def test_unknown_movie_ids_are_reported(engine):
    movie_filter = Filter(exclude_movie_ids=("gone", "gone"))
    result = recommend_one(
        engine, "one", history=[Event("", "what", 1.0, 1.0)], filter=movie_filter
    )
    assert result.unknown_movie_ids == ["what", "gone"]
    predicted = engine.predict_ratings("one", [format_movie_id(1), "what", format_movie_id(2)])
    assert (len(predicted.ratings), predicted.unknown_movie_ids) == (2, ["what"])
    with pytest.raises(NotFoundError):
        engine.find_similar_movies("what", 10)


def test_page_token_of_other_user_or_filter_fails_only_its_request(engine):
    token = recommend_one(engine, "one").next_page_token
    results = engine.recommend(
        [
            ListRequest("few", page_token=token),
            ListRequest("one", page_token=token, filter=Filter(genres=("Drama",))),
            ListRequest("one", page_token=token[:-12]),
            ListRequest("one", page_token="é?"),
            ListRequest("one", page_token=token),
        ]
    )
    assert [result.field for result in results[:4]] == ["page_token"] * 4
    assert len(results[4].movies) == 10


def test_page_token_ends_after_1000_movies(engine):
    second = recommend_one(
        engine, "one", 500, page_token=recommend_one(engine, "one", 500).next_page_token
    )
    assert (len(second.movies), second.next_page_token) == (500, "")


def test_page_token_survives_feedback_and_retraining(engine, tmp_path):
    first = recommend_one(engine, "one")
    first_page_ids = {engine.catalog.get_id(movie) for movie in first.movies}
    shifted = [Movie("a-new-first-movie"), *MOVIES]
    vectors = np.vstack([VECTORS[:1], VECTORS])
    retrained_engine = make_engine(SumOfMovies(vectors), make_dataset(HISTORIES, shifted), tmp_path)
    retrained_engine.apply_changes(Changes(1, [Event("one", format_movie_id(9), 0.6, 1.0)]))
    second = recommend_one(retrained_engine, "one", page_token=first.next_page_token)
    assert not first_page_ids & {retrained_engine.catalog.get_id(movie) for movie in second.movies}


def test_distinct_deduplicates_per_user(engine):
    requests = [ListRequest("one"), ListRequest("a"), ListRequest("one"), ListRequest("b")]
    first, anonymous, second, other = engine.recommend(requests, distinct=True)
    assert first.movies + second.movies == recommend_one(engine, "one", 20).movies
    assert anonymous.movies == other.movies


def test_diversity_lowers_intra_list_similarity(engine):
    def compute_mean_similarity(diversity):
        vectors = engine.version.similarity_vectors[
            recommend_one(engine, "one", diversity=diversity).movies
        ]
        return (vectors @ vectors.T).mean()

    assert compute_mean_similarity(1) < compute_mean_similarity(0.5) < compute_mean_similarity(0)


def test_explain_reports_score_contributions(engine):
    result = recommend_one(engine, "few", explain=True)
    assert any(result.reasons)
    for movie, reasons in zip(result.movies, result.reasons, strict=True):
        for reason in reasons:
            reason_index = int(reason.movie.movie_id[1:])
            added = (HISTORIES["few"][reason_index] - 0.5) * VECTORS[reason_index] @ VECTORS[movie]
            assert reason.contribution == pytest.approx(added, abs=1e-4)
            assert added > 0


def test_apply_changes_removes_hidden_movies_from_all_lists(mutable_engine):
    def collect_listed_movies():
        lists = (
            recommend_one(mutable_engine, "one"),
            recommend_one(mutable_engine, ""),
            mutable_engine.find_similar_movies(format_movie_id(7), 10),
        )
        return {movie for result in lists for movie in result.movies}

    before = collect_listed_movies()
    mutable_engine.apply_changes(
        Changes(1, hidden={format_movie_id(movie): True for movie in before})
    )
    assert not before & collect_listed_movies()
    mutable_engine.apply_changes(
        Changes(2, hidden={format_movie_id(movie): False for movie in before})
    )
    assert collect_listed_movies() == before


def test_apply_changes_adds_more_movies_than_reserved_rows(mutable_engine):
    added = [Movie(f"new{n}", year=2000 if n else 9000, labels=("fresh",)) for n in range(400)]
    mutable_engine.apply_changes(Changes(1, [Event("fan", "new1", 1.0, 1.0)], movies=added))
    assert mutable_engine.catalog[recommend_one(mutable_engine, "fan").movies[0]] == added[0]
    result = recommend_one(mutable_engine, "fan", 1000, filter=Filter(labels=("fresh",)))
    assert len(result.movies) == 399


def test_apply_changes_updates_label_filter_immediately(mutable_engine):
    movie_filter = Filter(labels=("x500",))
    before = recommend_one(mutable_engine, "one", 100, filter=movie_filter).movies
    mutable_engine.apply_changes(Changes(1, movies=[MOVIES[500]._replace(labels=())]))
    assert set(recommend_one(mutable_engine, "one", 100, filter=movie_filter).movies) == set(
        before
    ) - {500}


def test_filter_on_missing_metadata_is_rejected(tmp_path):
    bare_engine = make_engine(
        SumOfMovies(VECTORS[:20]), make_dataset({"one": {7: 1.0}}, 20), tmp_path
    )
    for field, value in (("min_year", 1990), ("exclude_genres", ("Horror",))):
        with pytest.raises(RequestError, match=f"filter.{field}"):
            recommend_one(bare_engine, "one", filter=Filter(**{field: value}))


def test_page_token_checksum_covers_every_filter_field():
    filters = [
        Filter(),
        *(Filter(**{field: True if field == "include_watched" else 0}) for field in Filter._fields),
    ]
    tokens = {encode_page_token(ListRequest(filter=f), b"12345678") for f in filters}
    assert len(tokens) == len(filters)


def test_page_token_format_is_stable():
    request = ListRequest("one", filter=Filter(genres=("Drama",), min_year=1990))
    assert encode_page_token(request, b"12345678") == "cAbZ0T6HpN8xMjM0NTY3OA=="


def count_steps(engine, requests, distinct=False):
    return 1 + sum(1 for _ in engine.recommend_in_steps(requests, distinct))


def test_recommend_in_steps_does_not_yield_for_ordinary_batch(engine):
    requests = [ListRequest("one"), ListRequest("few", diversity=0.5), ListRequest()] * 16
    assert count_steps(engine, requests) == 1


@pytest.mark.parametrize(
    ("requests", "distinct", "min_steps"),
    [
        ([ListRequest("one", filter=Filter(min_predicted_rating=4.999))], False, 5),
        ([ListRequest("one")] * 7, True, 7),
        ([ListRequest("one", 1000)] * 20, False, 4),
        ([ListRequest("heavy", explain=True)], False, 9),
    ],
)
def test_recommend_in_steps_yields_during_heavy_work(engine, requests, distinct, min_steps):
    assert count_steps(engine, requests, distinct) >= min_steps


@pytest.mark.parametrize("change_step", range(3))
@pytest.mark.parametrize("user", ["one", "unknown"])
@pytest.mark.parametrize("change", ["hide", "watch", "add"])
def test_recommend_in_steps_stays_correct_across_changes(mutable_engine, change, user, change_step):
    # No movie is rated 4.999 for the unknown user, so both requests widen repeatedly.
    ratings = mutable_engine.predict_ratings(user, [movie.movie_id for movie in MOVIES]).ratings
    threshold = sorted(ratings)[-6] - 1e-6 if user == "one" else 4.999
    request = ListRequest(user, filter=Filter(min_predicted_rating=threshold))
    (before,) = mutable_engine.recommend([request])
    first_id = format_movie_id(before.movies[0] if before.movies else 0)
    changes = {
        "hide": Changes(1, hidden={first_id: True}),
        "watch": Changes(1, [Event(user, first_id, None, 1.0)]),
        "add": Changes(1, movies=[Movie(f"new{n}", year=1) for n in range(400)]),
    }
    steps = mutable_engine.recommend_in_steps([request])
    for _ in range(change_step + 1):
        next(steps)
    mutable_engine.apply_changes(changes[change])
    recommend_one(mutable_engine, "few")
    assert run_steps(steps)[0].movies == mutable_engine.recommend([request])[0].movies


def test_recommend_in_steps_drops_history_of_user_deleted_between_steps(mutable_engine):
    steps = mutable_engine.recommend_in_steps([ListRequest("few", explain=True)])
    next(steps)
    mutable_engine.apply_changes(Changes(1, tombstones=[Tombstone(hash_id("few"), None, 1.0)]))
    (result,) = run_steps(steps)
    assert (result.personal, result.reasons) == (False, None)


def test_filter_trims_genres_and_labels(engine):
    padded = Filter(genres=(" Drama", "Horror"), exclude_genres=("horror ",), labels=("x5\t",))
    expected = recommend_one(engine, "one", 200, filter=Filter(genres=("Drama",), labels=("x5",)))
    assert recommend_one(engine, "one", 200, filter=padded).movies == expected.movies


@pytest.mark.parametrize("genre", ["Horor", "SciFi", " "])
def test_exclude_genres_rejects_unknown_genre(engine, genre):
    with pytest.raises(RequestError, match=f"filter.exclude_genres: .*'{genre}'"):
        recommend_one(engine, "one", filter=Filter(exclude_genres=("Drama", genre)))


def test_exclude_genres_matches_upserted_genre_with_spaces(mutable_engine):
    mutable_engine.apply_changes(Changes(1, movies=[Movie("new", genres=("Horror ",))]))
    movie_filter = Filter(exclude_genres=("Horror",), movie_ids=("new",))
    assert recommend_one(mutable_engine, "one", filter=movie_filter).movies == []


def test_distinct_identifies_anonymous_users_by_history(engine):
    def make_request(rating, time):
        return ListRequest(history=[Event("", format_movie_id(7), rating, time)])

    requests = [make_request(1.0, 1.0), make_request(0.9, 2.0), make_request(1.0, 3.0)]
    first, other_anonymous, second = engine.recommend(requests, distinct=True)
    assert other_anonymous.movies == engine.recommend(requests)[1].movies
    assert not set(first.movies) & set(second.movies)


@pytest.mark.parametrize(
    "movie_filter",
    [Filter(labels=("x2",)), Filter(genres=("Drama",)), Filter(exclude_genres=("Horror",))],
)
def test_explain_applies_genre_and_label_filters_to_reasons(engine, movie_filter):
    result = recommend_one(engine, "heavy", filter=movie_filter, explain=True)
    movies = [reason.movie for reasons in result.reasons for reason in reasons]
    assert movies
    assert all(matches_filter(movie, movie_filter) for movie in movies)


def test_explain_encodes_long_history_in_bounded_steps(engine, monkeypatch):
    event_counts, encode_histories = [0], UserStates.encode_histories

    def count_events(self, histories):
        event_counts[-1] += sum(len(history.movies) for history in histories)
        return encode_histories(self, histories)

    monkeypatch.setattr(UserStates, "encode_histories", count_events)
    history = [Event("", format_movie_id(index), 1.0, 1.0) for index in range(5800)]
    for _ in engine.recommend_in_steps([ListRequest("", 100, history, explain=True)]):
        event_counts.append(0)
    assert max(event_counts) <= MAX_STEP_WORK < sum(event_counts)


def test_filter_cache_is_bounded_in_bytes_including_keys(mutable_engine):
    tracemalloc.start()
    try:
        for call_index in range(40):
            labels = tuple(f"{call_index}-{n}".ljust(2500, "x") for n in range(1000))
            recommend_one(mutable_engine, "one", filter=Filter(labels=labels))
        retained_bytes, _ = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert retained_bytes < 40 << 20  # The keys add up to 100 MB.


def test_get_user_profile_derives_liking_from_own_history(mutable_engine):
    def compute_liking(user, ratings):
        events = [Event(user, format_movie_id(1 + 3 * n), r, 1.0) for n, r in enumerate(ratings)]
        mutable_engine.apply_changes(Changes(1, events))
        (affinity,) = mutable_engine.get_user_profile(user).genres
        assert (affinity.genre, affinity.watched) == ("Comedy", 20)
        return affinity.liking

    # The model has a rating scale, as does a watch-only one once it is retrained with thumbs.
    assert compute_liking("watches", [None] * 20) == pytest.approx(20 / 22)
    assert compute_liking("one-thumb", [None] * 19 + [0.9]) > 0.85
    assert 0.2 < compute_liking("3.5", [0.625] * 20) < 0.5 < compute_liking("4", [0.75] * 20)
    assert compute_liking("thumbs-down", [0.2] * 20) == pytest.approx(-20 / 22)
    assert mutable_engine.get_user_profile("unknown").genres == []


@pytest.mark.parametrize("failing_method", ["__init__", "run"])
def test_device_auto_uses_cpu_and_logs_why_if_gpu_fails(
    engine, monkeypatch, caplog, failing_method
):
    def raise_error(*_):
        raise RuntimeError("CUDA failure 2: out of memory")

    class FailingSession(OnnxSession):
        def __init__(self, path, tables, device):
            super().__init__(path, tables)
            self.device = device

    monkeypatch.setattr(FailingSession, failing_method, raise_error)
    monkeypatch.setattr("matinee_server.engine.scorer.DeviceOnnxSession", FailingSession)
    assert Engine(engine.version, "auto").device == "cpu"
    assert "out of memory" in caplog.text
