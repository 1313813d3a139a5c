"""Simulated activity, so that every screen of the demo's console has something to show."""

import random
from collections.abc import Sequence

from matinee import Client, Feedback, Filter, RecommendRequest
from matinee.v1 import types_pb2

_ROWS = types_pb2.ROW_UNSPECIFIED, types_pb2.ROW_TRENDING, types_pb2.ROW_BECAUSE_YOU_WATCHED
_WATCH_PROBABILITY = 0.05  # The same for both versions, so their trial should stay inconclusive.


def simulate_visits(client: Client, user_ids: Sequence[str]) -> None:
    """Show each user three rows, from which they begin and save a few movies at random."""
    rng = random.Random(0)
    for user_id in user_ids:
        requests = [RecommendRequest(user_id=user_id, row=row) for row in _ROWS]
        feedback = []
        for result in client.batch_recommend(requests, distinct=True).results:
            list_id = result.response.recommendation_id
            if not (movie_ids := [movie.movie_id for movie in result.response.recommendations]):
                continue
            client.record_impressions(user_id, list_id, movie_ids)
            for movie_id in movie_ids:
                entry = Feedback(user_id=user_id, movie_id=movie_id, recommendation_id=list_id)
                if (draw := rng.random()) < _WATCH_PROBABILITY:
                    entry.progress = rng.uniform(0.15, 0.8)
                elif draw < 2 * _WATCH_PROBABILITY:
                    entry.action = types_pb2.ACTION_SAVE
                else:
                    continue
                feedback.append(entry)
        client.record_feedback(feedback)


def add_sample_rule(client: Client) -> None:
    rule = types_pb2.Rule(
        name="Documentary season",
        filter=Filter(genres=["Documentary"]),
        pin_position=3,
        rows=[types_pb2.ROW_POPULAR],
    )
    client.upsert_rules([rule])
