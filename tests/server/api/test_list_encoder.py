from hypothesis import given
from hypothesis import strategies as st

from matinee.v1 import types_pb2
from matinee.v1.recommender_pb2 import RecommendResponse
from matinee_export.data.movie import Movie
from matinee_server.api.list_encoder import ListEncoder
from matinee_server.domain.recommendation_ids import parse_recommendation_id
from matinee_server.domain.requests import ListRequest
from matinee_server.domain.results import RankedList, Reason
from matinee_server.domain.rows import Row

FLOATS = st.floats(width=32, allow_nan=False)
MOVIES = st.builds(
    Movie,
    movie_id=st.text(min_size=1),
    title=st.text() | st.just("long " * 4000),
    year=st.none() | st.integers(0, 9999),
    genres=st.tuples() | st.tuples(st.text(), st.text()),
    attributes=st.tuples() | st.tuples(st.tuples(st.text(), st.text())),
)


class FakeCatalog(list):
    upsert_count = 0


@given(
    rows=st.lists(st.tuples(MOVIES, FLOATS, FLOATS, FLOATS), max_size=4),
    optional_columns=st.sampled_from([(), ("ratings",), ("ratings", "stddevs", "progress")]),
    with_attributes=st.booleans(),
    explained=st.booleans(),
    personal=st.booleans(),
    token=st.text(),
    unknown_ids=st.lists(st.text(), max_size=2),
)
def test_encode_response_equals_a_message_built_field_by_field(
    rows, optional_columns, with_attributes, explained, personal, token, unknown_ids
):
    movies, scores, ratings, stddevs = ([row[column] for row in rows] for column in range(4))
    ranked_list = RankedList(
        [*range(len(rows))],
        scores,
        ratings if "ratings" in optional_columns else None,
        stddevs if "stddevs" in optional_columns else None,
        [[Reason(movie, 0.5)] for movie in movies] if explained else None,
        personal,
        unknown_ids,
        token,
        {1: "exploration"} if len(rows) > 1 else None,
        [0.25] * len(rows) if "progress" in optional_columns else None,
    )
    expected = RecommendResponse(
        basis=types_pb2.BASIS_PERSONAL if personal else types_pb2.BASIS_POPULAR,
        unknown_movie_ids=unknown_ids,
        next_page_token=token,
        model_version="v1",
    )
    for position, (movie, score, rating, stddev) in enumerate(rows):
        names = {"movie_id": movie.movie_id, "title": movie.title}
        expected.recommendations.add(
            **names,
            year=movie.year,
            genres=movie.genres,
            score=score,
            source="exploration" if position == 1 else "model",
            progress=0.25 if "progress" in optional_columns else None,
            attributes=dict(movie.attributes) if with_attributes else None,
            predicted_rating=rating if "ratings" in optional_columns else None,
            rating_stddev=stddev if "stddevs" in optional_columns else None,
            reasons=[types_pb2.Reason(**names, contribution=0.5)] * explained,
        )
    request = ListRequest(row=Row.NEW, with_attributes=with_attributes)
    encoded = ListEncoder(FakeCatalog(movies), "v1").encode_response(ranked_list, request)
    response = RecommendResponse.FromString(encoded)
    assert parse_recommendation_id(response.recommendation_id) == ("v1", Row.NEW)
    response.ClearField("recommendation_id")
    assert response == expected


def test_encode_response_reflects_an_upserted_movie():
    catalog = FakeCatalog([Movie("m", "Old")])
    encoder = ListEncoder(catalog, "v1")
    assert b"Old" in encoder.encode_response(RankedList([0], [1.0]), ListRequest())
    catalog[0] = Movie("m", "New")
    catalog.upsert_count += 1
    assert b"New" in encoder.encode_response(RankedList([0], [1.0]), ListRequest())
