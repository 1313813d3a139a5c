import math
import time

import pytest
from google.protobuf.timestamp_pb2 import Timestamp
from hypothesis import given
from hypothesis import strategies as st

from matinee.v1.recommender_pb2 import RecommendRequest
from matinee.v1.types_pb2 import THUMB_DOWN, THUMB_UP, Feedback, Filter, Movie
from matinee_export.data.rating_scale import RatingScale
from matinee_server.api import decoding
from matinee_server.api.catalog_codec import decode_filter, decode_movies
from matinee_server.api.feedback_codec import decode_events
from matinee_server.domain import requests
from matinee_server.domain.errors import RequestError
from matinee_server.domain.requests import ListRequest

STARS = RatingScale(1, 5)


def decode_fraction(scale, **opinion):
    (event,) = decode_events([Feedback(movie_id="m", **opinion)], "history", scale)
    return event.rating


def build_history(**fields):
    return {"history": [Feedback(movie_id="m"), Feedback(**{"movie_id": "m", **fields})]}


@pytest.mark.parametrize(
    ("fields", "field"),
    [
        ({"count": 1001}, "count"),
        ({"count": -1}, "count"),
        ({"user_id": "é" * 129}, "user_id"),
        ({"user_id": "a\0"}, "user_id"),
        ({"diversity": 1.5}, "diversity"),
        ({"exploration": math.nan}, "exploration"),
        ({"row": 99}, "row"),
        ({"group_user_ids": ["u"] * 21}, "group_user_ids"),
        ({"group_user_ids": [""]}, "group_user_ids"),
        ({"preview_rules": [{"name": "a"}] * 21}, "preview_rules"),
        ({"preview_rules": [{"boost": 2}]}, "preview_rules[0].name"),
        ({"diversity": math.nan}, "diversity"),
        ({"history": [Feedback(movie_id="m")] * 10_001}, "history"),
        (build_history(movie_id=""), "history[1].movie_id"),
        (build_history(rating=math.nan), "history[1].rating"),
        (build_history(rating=math.inf), "history[1].rating"),
        (build_history(rating=0), "history[1].rating"),
        (build_history(thumb=0), "history[1].thumb"),
        (build_history(thumb=7), "history[1].thumb"),
        (
            build_history(event_time=Timestamp(seconds=int(time.time()) + 86_400)),
            "history[1].event_time",
        ),
        (build_history(event_time=Timestamp(seconds=-(2**62))), "history[1].event_time"),
        (build_history(event_time=Timestamp()), "history[1].event_time"),
        (build_history(event_time=Timestamp(nanos=-1)), "history[1].event_time"),
        ({"filter": Filter(movie_ids=["m"] * 10_001)}, "filter.movie_ids"),
        ({"filter": Filter(labels=["x" * 257])}, "filter.labels"),
        ({"filter": Filter(min_predicted_rating=math.nan)}, "filter.min_predicted_rating"),
    ],
)
def test_decode_list_request_names_the_invalid_field(fields, field):
    with pytest.raises(RequestError) as raised:
        decoding.decode_list_request(RecommendRequest(**fields), STARS)
    assert raised.value.field == field


def test_decode_list_request_accepts_values_at_every_limit():
    message = RecommendRequest(
        user_id="é" * 128, count=1000, diversity=1, history=[Feedback(movie_id="m")] * 10_000
    )
    request = decoding.decode_list_request(message, STARS)
    assert (request.length, len(request.history)) == (1000, 10_000)


def test_unset_field_differs_from_zero():
    assert decoding.decode_list_request(RecommendRequest(filter=Filter()), STARS) == ListRequest()
    assert decode_filter(Filter(min_predicted_rating=0)) == requests.Filter(min_predicted_rating=0)
    assert decode_fraction(RatingScale(-10, 10), rating=0) == 0.5
    assert decode_fraction(STARS) is None


def test_domain_filter_has_every_field_of_the_message():
    assert {*Filter.DESCRIPTOR.fields_by_name} == {*requests.Filter._fields}


@given(low=st.floats(-100, 100), span=st.floats(0.1, 100))
def test_scale_bounds_survive_float32_rounding(low, span):
    scale = RatingScale(low, low + span)
    assert 0 <= decode_fraction(scale, rating=scale.low) < 1e-3
    assert 1 - 1e-3 < decode_fraction(scale, rating=scale.high) <= 1


def test_model_without_scale_accepts_only_thumbs():
    assert decode_fraction(None, thumb=THUMB_UP) > decode_fraction(None, thumb=THUMB_DOWN)
    with pytest.raises(RequestError, match="send a thumb"):
        decode_fraction(None, rating=4)


def test_stored_feedback_requires_user_id_and_defaults_to_now():
    before = time.time()
    (event,) = decode_events(
        [Feedback(user_id="u", movie_id="m")], "all", STARS, require_user_id=True
    )
    assert before <= event.time <= time.time()
    with pytest.raises(RequestError, match=r"all\[0\].user_id: is required"):
        decode_events([Feedback(movie_id="m")], "all", STARS, require_user_id=True)


@pytest.mark.parametrize(
    ("fields", "field"),
    [
        ({"movie_id": ""}, "movie_id"),
        ({"title": "x" * 1025}, "title"),
        ({"year": -5}, "year"),
        ({"genres": [f"{n:0250}" for n in range(100)]}, "genres"),
    ],
)
def test_decode_movies_names_the_index_of_an_invalid_movie(fields, field):
    with pytest.raises(RequestError) as raised:
        decode_movies([Movie(movie_id="a"), Movie(**{"movie_id": "b", **fields})])
    assert raised.value.field == f"movies[1].{field}"


def test_repeated_pair_without_times_is_ordered_by_position():
    feedback = [Feedback(movie_id=movie_id) for movie_id in "aba"]
    first, other, last = decode_events(feedback, "history", STARS)
    assert first.time == other.time < last.time


def test_decode_movies_normalizes_as_a_movies_file_does():
    (movie,) = decode_movies([Movie(movie_id="a", title="Tin Orbit (2031)", genres=["Horror "])])
    assert (movie.year, movie.genres) == (2031, ("Horror",))


def test_check_batch_size_limits_requests_and_recommendations():
    decoding.check_batch_size([RecommendRequest(count=20)] * 1000)
    decoding.check_batch_size([RecommendRequest(count=10**6), RecommendRequest()])
    for batch in ([RecommendRequest()] * 1001, [RecommendRequest(count=1000)] * 21):
        with pytest.raises(RequestError, match="requests: "):
            decoding.check_batch_size(batch)
