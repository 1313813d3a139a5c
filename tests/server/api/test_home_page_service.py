"""A home page through a real server."""

import pytest

from matinee import Client
from matinee.v1 import types_pb2
from matinee.v1.recommender_pb2 import RecommendRequest
from matinee.v1.types_pb2 import Filter, Movie, Rule
from matinee_server.domain.recommendation_ids import parse_recommendation_id
from tests.support.server_process import run_server


@pytest.mark.parametrize("text", ["", "v1", "v1:1:xyz", "v1:8:0123456789abcdef"])
def test_parse_recommendation_id_rejects_other_formats(text):
    assert parse_recommendation_id(text) is None


def test_batch_fills_a_page_with_anchors_sources_and_attributes(models):
    rows = [types_pb2.ROW_UNSPECIFIED, types_pb2.ROW_NEW, *[types_pb2.ROW_BECAUSE_YOU_WATCHED] * 2]
    requests = [RecommendRequest(user_id="u1", row=row, with_attributes=True) for row in rows]
    with run_server(models) as server, Client(server.address) as client:
        client.upsert_movies([Movie(movie_id="debut", attributes={"poster_url": "debut.jpg"})])
        client.upsert_rules(
            [Rule(name="launch", filter=Filter(movie_ids=["debut"]), pin_position=2)]
        )
        page = [
            result.response for result in client.batch_recommend(requests, distinct=True).results
        ]
        independent = [result.response for result in client.batch_recommend(requests[2:]).results]
        plain, model = client.recommend("u1"), client.get_model()

    assert len({movie.movie_id for row in page for movie in row.recommendations}) == 40
    first, pinned = page[0].recommendations[:2]
    assert (first.source, pinned.source) == ("model", "rule:launch")
    assert dict(pinned.attributes) == {"poster_url": "debut.jpg"}
    assert not plain.recommendations[1].attributes
    for anchored in (page[2:], independent):
        assert len({row.anchor_movie.title for row in anchored} - {""}) == 2
    ids = [row.recommendation_id for row in page]
    assert [*map(parse_recommendation_id, ids)] == [(model.model_version, row) for row in rows]
    assert len(set(ids)) == len(ids)
    assert set(rows) <= set(model.rows)
