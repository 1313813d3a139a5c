"""Rows, rules, groups, ignored impressions and exploration."""

import time
from math import log

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from matinee_export.data.events import Action
from matinee_export.data.movie import Movie
from matinee_export.data.rating_scale import RatingScale
from matinee_export.format.model_version import ModelVersion
from matinee_server.domain.errors import NotFoundError, RequestError
from matinee_server.domain.events import Changes, Event, Impression
from matinee_server.domain.filters import Filter
from matinee_server.domain.requests import ListRequest
from matinee_server.domain.rows import Row
from matinee_server.domain.rules import Rule
from matinee_server.engine.engine import Engine
from matinee_training.data.raw_dataset import RawDataset, build_dataset
from tests.support.engine_factory import (
    SumOfMovies,
    format_movie_id,
    generate_vectors,
    make_dataset,
    make_engine,
)

DAY = 86_400
MOVIE_COUNT = 250  # Few enough for exact retrieval, and more than any list's candidates.
GENRES = ("Drama", "Comedy", "Horror")
MOVIES = [
    Movie(format_movie_id(index), year=1750 + index, genres=(GENRES[index % 3],))
    for index in range(MOVIE_COUNT)
]
VECTORS = generate_vectors(MOVIE_COUNT)
HISTORIES = {  # Oldest first.
    "ann": {1: 1.0, 2: 0.0, 3: 0.75, 4: 1.0, 5: 0.25},
    "bob": {6: 1.0, 7: 1.0},
    "heavy": {index: index % 5 / 4 for index in range(235)},
    **{f"fan{number}": {100: 1.0, 101 + number % 3: 1.0} for number in range(9)},
}


@pytest.fixture(scope="module")
def version_path(tmp_path_factory):
    events = [(user, *event) for user, history in HISTORIES.items() for event in history.items()]
    table = pl.DataFrame(
        [(u, format_movie_id(m), rating, 1e9 + i) for i, (u, m, rating) in enumerate(events)],
        {"user_id": pl.String, "movie_id": pl.String, "rating": pl.Float32, "time": pl.Float64},
        orient="row",
    )
    dataset = build_dataset(RawDataset(table, MOVIES, RatingScale(1, 5)))
    return make_engine(SumOfMovies(VECTORS), dataset, tmp_path_factory.mktemp("v")).version.path


@pytest.fixture
def engine(version_path):
    return Engine(ModelVersion(version_path))


@pytest.fixture
def advance_clock(monkeypatch):
    def advance(seconds):
        later = time.time() + seconds
        monkeypatch.setattr(time, "time", lambda: later)

    return advance


def recommend_one(engine, *arguments, **fields):
    (result,) = engine.recommend([ListRequest(*arguments, **fields)])
    if isinstance(result, RequestError):
        raise result
    return result


def select_movies(*indices):
    return Filter(movie_ids=tuple(map(format_movie_id, indices)))


def make_event(user_id, movie, action=Action.WATCH, progress=None, rating=None, age=0):
    return Event(user_id, format_movie_id(movie), rating, time.time() - age, action, progress)


def record_events(engine, *events):
    engine.apply_changes(Changes(events=events))


def record_impressions(engine, user_id, movies, list_count):
    movie_ids = tuple(map(format_movie_id, movies))
    impressions = [
        Impression(user_id, f"{user_id}:{movies}:{number}", movie_ids, time.time())
        for number in range(list_count)
    ]
    engine.apply_changes(Changes(impressions=impressions))


def upsert_rules(engine, *rules):
    engine.apply_changes(Changes(rules={rule.name: rule for rule in rules}))


def test_trending_follows_live_likes_and_popular_does_not(engine):
    record_events(engine, *(make_event(f"new{n}", 200, rating=1.0) for n in range(8)))
    trending = recommend_one(engine, "ann", row=Row.TRENDING)
    popular = recommend_one(engine, "ann", row=Row.POPULAR)
    assert (trending.movies[0], popular.movies[0]) == (200, 100)
    assert not trending.personal
    assert not popular.personal


@pytest.mark.parametrize(("row", "cause"), [(Row.TRENDING, "times"), (Row.NEW, "year")])
def test_row_without_its_data_is_rejected(tmp_path, row, cause):
    engine = make_engine(SumOfMovies(VECTORS[:8]), make_dataset({"a": {1: 1.0}}, 8), tmp_path)
    with pytest.raises(RequestError, match=f"row: .*{cause}"):
        recommend_one(engine, "a", row=row)


def test_because_you_watched_orders_the_nearest_movies_for_the_user(engine):
    similar = engine.find_similar_movies(format_movie_id(50), 37).movies
    ann, bob = (
        recommend_one(
            engine, user, row=Row.BECAUSE_YOU_WATCHED, anchor_movie_id=format_movie_id(50)
        )
        for user in ("ann", "bob")
    )
    assert ann.anchor == bob.anchor == 50
    assert {*ann.movies, *bob.movies} <= set(similar)
    assert ann.movies != bob.movies


def test_each_row_of_a_batch_gets_another_recent_favorite(engine):
    request = ListRequest("ann", row=Row.BECAUSE_YOU_WATCHED)
    fixed = request._replace(anchor_movie_id=format_movie_id(3))
    results = engine.recommend([request, request._replace(user_id="bob"), request, fixed, request])
    assert [result.anchor for result in results] == [4, 7, 1, 3, None]
    assert results[-1].movies == []


def test_later_page_keeps_the_anchor(engine):
    fields = {"row": Row.BECAUSE_YOU_WATCHED}
    fields["page_token"] = recommend_one(engine, "ann", **fields).next_page_token
    record_events(engine, make_event("ann", 60, rating=1.0))
    assert recommend_one(engine, "ann", row=Row.BECAUSE_YOU_WATCHED).anchor == 60
    assert recommend_one(engine, "ann", **fields).anchor == 4
    with pytest.raises(RequestError, match="page_token"):
        recommend_one(engine, "ann", anchor_movie_id=format_movie_id(60), **fields)
    with pytest.raises(RequestError, match="page_token"):
        recommend_one(engine, "ann", page_token=fields["page_token"], row=Row.NEW)


def test_selected_anchor_is_visible_and_passes_the_filter(engine):
    fields = {"row": Row.BECAUSE_YOU_WATCHED}
    assert (
        recommend_one(engine, "ann", filter=Filter(exclude_genres=("Comedy",)), **fields).anchor
        == 3
    )
    engine.apply_changes(Changes(hidden={format_movie_id(4): True}))
    assert recommend_one(engine, "ann", **fields).anchor == 3


def test_invalid_combinations_name_the_field(engine):
    with pytest.raises(NotFoundError, match="anchor_movie_id"):
        recommend_one(engine, row=Row.BECAUSE_YOU_WATCHED, anchor_movie_id="unknown")
    with pytest.raises(RequestError, match="anchor_movie_id"):
        recommend_one(engine, anchor_movie_id=format_movie_id(1))
    with pytest.raises(RequestError, match="group_user_ids"):
        recommend_one(engine, "ann", row=Row.SAVED, group_user_ids=("bob",))
    with pytest.raises(RequestError, match=r"filter\.exclude_labels"):
        recommend_one(engine, filter=Filter(exclude_labels=("misspelled",)))


def test_new_row_lists_the_latest_releases_and_additions(engine):
    assert min(recommend_one(engine, "ann", row=Row.NEW).movies) >= MOVIE_COUNT - 30
    engine.apply_changes(Changes(movies=[Movie("added", year=1700, added_time=time.time())]))
    assert MOVIE_COUNT in recommend_one(engine, "ann", row=Row.NEW).movies


def test_own_rows_list_the_users_own_movies(engine):
    record_events(
        engine,
        make_event("ann", 20, progress=0.25, age=20),
        make_event("ann", 21, progress=0.5, age=10),
        make_event("ann", 22, rating=1.0, age=DAY),
        *(make_event("ann", movie, Action.SAVE, age=2 * DAY) for movie in (22, 30, 31, 32)),
        make_event("ann", 32, Action.UNSAVE),
    )
    unfinished = recommend_one(engine, "ann", row=Row.CONTINUE_WATCHING)
    assert (unfinished.movies, unfinished.progress) == ([21, 20], [0.5, 0.25])
    *best, last = recommend_one(engine, "ann", row=Row.WATCH_AGAIN).movies
    assert (sorted(best), last) == ([1, 4], 3)
    saved = recommend_one(engine, "ann", row=Row.SAVED).movies
    assert saved == recommend_one(engine, "ann", filter=select_movies(30, 31)).movies
    assert len(saved) == 2


def test_dismissed_movie_is_in_no_list(engine):
    engine.apply_changes(Changes(movies=[MOVIES[9]._replace(title="Dismissed")]))
    upsert_rules(engine, Rule("pin", select_movies(9), pin_position=1))
    record_events(
        engine, make_event("ann", 9, Action.SAVE, age=9), make_event("ann", 9, Action.DISMISS)
    )
    everything = Filter(include_watched=True)
    for row in Row:
        assert 9 not in recommend_one(engine, "ann", 300, filter=everything, row=row).movies
    assert 9 not in recommend_one(engine, "bob", 300, group_user_ids=("ann",)).movies
    assert 9 not in engine.find_similar_movies(format_movie_id(8), 300, everything, "ann").movies
    assert [len(engine.search_movies("dismissed", 5, None, user)) for user in ("ann", "")] == [0, 1]


def test_availability_window_follows_the_clock(engine, advance_clock):
    now = time.time()
    movie = MOVIES[9]._replace(
        title="Soon", available_from=now + DAY, available_until=now + 3 * DAY
    )
    engine.apply_changes(Changes(movies=[movie]))
    upsert_rules(engine, Rule("pin", select_movies(9), pin_position=1))
    for is_available in (False, True, False):
        assert bool(engine.search_movies("soon", 5)) == is_available
        assert engine.search_movies("soon", 5, include_hidden=True) == [movie]
        assert (9 in engine.find_similar_movies(format_movie_id(8), 300).movies) == is_available
        assert (recommend_one(engine, "ann").movies[0] == 9) == is_available
        advance_clock(2 * DAY)


def test_group_list_maximizes_the_least_satisfied_members_score(engine):
    candidates = Filter(movie_ids=tuple(movie.movie_id for movie in MOVIES))
    ann, bob = (recommend_one(engine, user, 300, filter=candidates) for user in ("ann", "bob"))
    ann_scores = dict(zip(ann.movies, ann.scores, strict=True))
    least = {
        movie: min(score, ann_scores[movie])
        for movie, score in zip(bob.movies, bob.scores, strict=True)
        if movie in ann_scores
    }
    for user_id, others in (("ann", ("bob",)), ("", ("ann", "bob", "unknown"))):
        group = recommend_one(engine, user_id, group_user_ids=others)
        assert group.movies == sorted(least, key=least.get, reverse=True)[:10]
    assert min(recommend_one(engine, "ann", group_user_ids=("bob",), row=Row.POPULAR).ratings) >= 3


@pytest.mark.parametrize("movie_filter", [select_movies(8, 9, 10), Filter(genres=("Drama",))])
@pytest.mark.parametrize("boost", [1e-4, 0.5, 3, 1e4])
def test_boost_equals_exhaustive_scoring_with_multiplied_odds(engine, movie_filter, boost):
    plain = recommend_one(engine, "ann", 300)
    matching = recommend_one(engine, "ann", 300, filter=movie_filter).movies
    upsert_rules(engine, Rule("boost", movie_filter, boost))
    # This model's scores have the spread of log-odds, and so are taken as they are.
    expected = np.array(plain.scores) + log(boost) * np.isin(plain.movies, matching)
    boosted = recommend_one(engine, "ann")
    assert boosted.movies == np.take(plain.movies, np.argsort(-expected)[:10]).tolist()
    assert boosted.scores == pytest.approx(np.sort(expected)[:-11:-1], abs=1e-4)


@pytest.mark.parametrize("row", [Row.TRENDING, Row.POPULAR, Row.BECAUSE_YOU_WATCHED, Row.NEW])
def test_boost_and_bury_act_in_every_catalog_row(engine, row):
    first, *_, last = recommend_one(engine, "ann", 200, row=row).movies
    upsert_rules(
        engine, Rule("up", select_movies(last), 1e6), Rule("down", select_movies(first), 1e-6)
    )
    movies = recommend_one(engine, "ann", row=row).movies
    assert movies[0] == last
    assert first not in movies


def test_pins_take_their_positions_in_order_of_name(engine):
    best = recommend_one(engine, "ann").movies[0]
    best_horror = recommend_one(
        engine, "ann", filter=Filter(("Horror",), exclude_movie_ids=(format_movie_id(best),))
    ).movies[0]
    upsert_rules(
        engine,
        Rule("a watched", select_movies(1), pin_position=2),
        Rule("b", select_movies(best), pin_position=2),
        Rule("c", Filter(genres=("Horror",)), pin_position=2),
        Rule("d broken", Filter(exclude_genres=("Gone",)), pin_position=1),
    )
    ranked = recommend_one(engine, "ann")
    assert ranked.movies[1:3] == [best, best_horror]
    assert ranked.sources == {1: "rule:b", 2: "rule:c"}


def test_rule_applies_only_in_its_rows_and_its_time_window(engine, advance_clock):
    now = time.time()
    upsert_rules(
        engine, Rule("pin", select_movies(9), None, 1, (Row.NEW,), now + DAY, now + 3 * DAY)
    )
    for is_active in (False, True, False):
        assert bool(recommend_one(engine, "ann", row=Row.NEW).sources) == is_active
        assert not recommend_one(engine, "ann").sources
        advance_clock(2 * DAY)


def test_preview_and_ignored_rules_apply_to_one_call(engine):
    plain = recommend_one(engine, "ann").movies
    upsert_rules(engine, stored := Rule("pin", select_movies(9), pin_position=1))
    edited = recommend_one(engine, "ann", preview_rules=(stored._replace(pin_position=3),))
    assert edited.sources == {2: "rule:pin"}
    assert recommend_one(engine, "ann", ignored_rules=("pin",)).movies == plain
    assert recommend_one(engine, "ann").sources == {0: "rule:pin"}
    engine.apply_changes(Changes(rules={"pin": None}))
    assert recommend_one(engine, "ann").movies == plain


def test_ignored_movies_sink_for_that_user_and_recover(engine, advance_clock):
    plain, others = (recommend_one(engine, user).movies for user in ("ann", "bob"))
    record_impressions(engine, "ann", plain[:2], 1)
    assert recommend_one(engine, "ann").movies == plain
    record_impressions(engine, "ann", plain, 20)
    assert not set(recommend_one(engine, "ann").movies) & set(plain)
    assert set(plain) <= set(recommend_one(engine, "ann", 300).movies)
    assert recommend_one(engine, "bob").movies == others
    advance_clock(60 * DAY)
    assert recommend_one(engine, "ann").movies == plain


@pytest.mark.parametrize(("share", "count"), [(0.05, 0), (0.25, 2), (np.float32(0.7), 7), (1, 10)])
def test_exploration_takes_its_share_identically_on_every_worker(engine, share, count):
    ranked = recommend_one(engine, "ann", exploration=float(share))
    assert [*ranked.sources.values()] == ["exploration"] * count
    assert recommend_one(Engine(engine.version), "ann", exploration=float(share)) == ranked


def test_exploration_moves_on_from_movies_with_many_impressions(engine):
    def list_explored():
        ranked = recommend_one(engine, "ann", exploration=0.3)
        return [ranked.movies[position] for position in ranked.sources]

    explored = list_explored()
    record_impressions(engine, "bob", explored, 150)
    assert len(set(list_explored()) - set(explored)) == 3


def test_audience_ranks_by_taste_and_omits_who_has_watched(engine):
    scores, _ = engine.score_audience(format_movie_id(7), ["bob", "unknown", "ann"])
    assert np.isnan(scores).tolist() == [True, True, False]
    (nearest,) = engine.find_similar_movies(format_movie_id(7), 1, user_id="bob").movies
    record_events(engine, make_event("a", 7, rating=0.0), make_event("b", 7, rating=1.0))
    scores, _ = engine.score_audience(format_movie_id(nearest), ["a", "b"])
    assert scores[0] < 0 < scores[1]


indices = st.integers(0, MOVIE_COUNT - 1)
rule_filters = st.lists(indices, min_size=1, max_size=3).map(lambda movies: select_movies(*movies))
rule_filters |= st.sampled_from([Filter(genres=("Drama",)), Filter(min_year=1900)])
rules = st.builds(Rule, st.uuids().map(str), rule_filters, st.sampled_from([0.01, 2, 500]))
rules |= st.builds(Rule, st.uuids().map(str), rule_filters, st.none(), st.integers(1, 25))
requests = st.fixed_dictionaries(
    {
        "user_id": st.sampled_from(["ann", "heavy", "unknown"]),
        "filter": st.sampled_from(
            [None, Filter(("Drama", "Horror")), Filter(min_predicted_rating=3)]
        ),
        "diversity": st.sampled_from([0, 0, 0.5]),
        "exploration": st.sampled_from([0, 0, 0.25]),
        "row": st.sampled_from(Row),
        "preview_rules": st.lists(rules, max_size=3).map(tuple),
    }
)


@pytest.fixture(scope="module")
def busy_engine(version_path):
    engine = Engine(ModelVersion(version_path))
    engine.apply_changes(Changes(hidden={format_movie_id(m): True for m in range(0, 250, 17)}))
    record_events(
        engine,
        *(make_event("ann", movie, progress=0.5, age=movie) for movie in range(20, 45)),
        *(make_event("ann", movie, Action.SAVE) for movie in range(50, 75)),
        *(make_event("ann", movie, Action.DISMISS) for movie in range(80, 90)),
    )
    return engine


@settings(max_examples=100)
@given(fields=requests)
def test_two_pages_of_ten_are_one_page_of_twenty(busy_engine, fields):
    whole = recommend_one(busy_engine, length=20, **fields)
    first = recommend_one(busy_engine, **fields)
    movies, token = first.movies, first.next_page_token
    if token:
        second = recommend_one(busy_engine, page_token=token, **fields)
        movies, token = movies + second.movies, second.next_page_token
    assert (movies, bool(token)) == (whole.movies, bool(whole.next_page_token))


@given(fields=requests, length=st.sampled_from([3, 10, 37]))
def test_steering_changes_neither_the_eligible_movies_nor_the_length(busy_engine, fields, length):
    plain = fields | {"diversity": 0, "exploration": 0, "preview_rules": ()}
    eligible = set(recommend_one(busy_engine, length=300, **plain).movies)
    movies = recommend_one(busy_engine, length=length, **fields).movies
    assert len(eligible.intersection(movies)) == len(movies) == min(length, len(eligible))


def test_distinct_page_has_full_rows_and_no_movie_twice(busy_engine):
    pin = Rule("pin", select_movies(99), pin_position=1)
    rows = [Row.CONTINUE_WATCHING, Row.SAVED, *list(Row)[:5], Row.BECAUSE_YOU_WATCHED]
    page = [ListRequest("ann", row=row, exploration=0.2, preview_rules=(pin,)) for row in rows]
    movies = [
        movie for ranked in busy_engine.recommend(page, distinct=True) for movie in ranked.movies
    ]
    assert len(set(movies)) == len(movies) == 10 * len(rows)


def test_anchor_of_a_group_is_never_another_members_favorite(engine):
    fields = {"row": Row.BECAUSE_YOU_WATCHED, "group_user_ids": ("ann",)}
    assert recommend_one(engine, "cold-start", **fields).anchor is None
