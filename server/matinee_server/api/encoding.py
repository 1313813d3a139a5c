"""Converts the engine's results to response messages. `list_encoder` encodes ranked lists."""

import json
from itertools import zip_longest

from matinee.v1 import recommender_pb2, types_pb2
from matinee_export.data.movie import Movie
from matinee_export.format.manifest import Manifest
from matinee_server.api.catalog_codec import encode_movie
from matinee_server.api.decoding import MAX_BATCH_REQUESTS
from matinee_server.api.errors import Status
from matinee_server.api.feedback_codec import fill_feedback
from matinee_server.api.field_checks import MAX_ENTRIES
from matinee_server.api.list_encoder import encode_basis, encode_field
from matinee_server.api.methods import MAX_REPLY_BYTES, REPLY_TOO_LARGE
from matinee_server.domain.results import Predictions, UserProfile
from matinee_server.domain.rows import Row
from matinee_server.engine.catalog import Catalog
from matinee_server.engine.list_types import find_unsupported_rows

# Reserves space for an error in place of each result of the largest batch.
_MAX_BATCH_BYTES = MAX_REPLY_BYTES - 128 * MAX_BATCH_REQUESTS


def encode_result(outcome: bytes | Status) -> bytes:
    """Serialize a RecommendResult, which on the wire is also a StreamRecommendResponse."""
    if isinstance(outcome, Status):
        error = types_pb2.Error(code=outcome.code, field=outcome.field, message=outcome.message)
        return recommender_pb2.RecommendResult(error=error).SerializeToString()
    return encode_field(recommender_pb2.RecommendResult.RESPONSE_FIELD_NUMBER, outcome)


def encode_batch_response(outcomes: list[bytes | Status]) -> bytes:
    """Serialize a BatchRecommendResponse. A list that does not fit becomes an error."""
    fields: list[bytes] = []
    remaining_bytes = _MAX_BATCH_BYTES
    for outcome in outcomes:
        result = encode_result(outcome)
        if len(result) > remaining_bytes:
            result = encode_result(REPLY_TOO_LARGE)
        field = encode_field(recommender_pb2.BatchRecommendResponse.RESULTS_FIELD_NUMBER, result)
        fields.append(field)
        remaining_bytes -= len(field)
    return b"".join(fields)


def encode_predictions(
    predictions: Predictions, version: str
) -> recommender_pb2.PredictRatingsResponse:
    response = recommender_pb2.PredictRatingsResponse(
        basis=encode_basis(predictions.personal),
        unknown_movie_ids=predictions.unknown_movie_ids,
        model_version=version,
    )
    columns = predictions.movie_ids, predictions.ratings, predictions.rating_stddevs or ()
    for movie_id, rating, stddev in zip_longest(*columns):
        response.predictions.add(movie_id=movie_id, predicted_rating=rating, rating_stddev=stddev)
    return response


def encode_search_results(
    movies: list[Movie], catalog: Catalog, version: str
) -> recommender_pb2.SearchMoviesResponse:
    response = recommender_pb2.SearchMoviesResponse(model_version=version)
    for movie in movies:
        is_hidden = bool(catalog.hidden[catalog.get_row(movie.movie_id)])
        response.movies.append(encode_movie(movie, is_hidden))
    return response


def encode_profile(
    profile: UserProfile, manifest: Manifest
) -> recommender_pb2.GetUserProfileResponse:
    response = recommender_pb2.GetUserProfileResponse(
        model_version=manifest.name, truncated=len(profile.events) > MAX_ENTRIES
    )
    for event in profile.events[:MAX_ENTRIES]:
        fill_feedback(response.feedback.add(), event, manifest.scale)
    for genre, watched, liking in profile.genres:
        response.genres.add(genre=genre, watched=watched, liking=liking)
    return response


def encode_model(manifest: Manifest, device: str) -> recommender_pb2.GetModelResponse:
    training, retrieval = manifest.training, manifest.retrieval
    response = recommender_pb2.GetModelResponse(
        model_version=manifest.name,
        model=training.model,
        device=device,
        users=manifest.user_count,
        movies=manifest.movie_count,
        events=manifest.event_count,
        personal=manifest.personalized,
        predicts_ratings=manifest.predicts_ratings,
        predicts_stddev=manifest.predicts_stddev,
        settings_json=json.dumps(training.settings),
        seed=training.seed,
        retrieval=recommender_pb2.Retrieval(
            index=retrieval.index, candidates=retrieval.candidate_count, agreement=retrieval.recall
        ),
        format_version=manifest.format_version,
        rows=[
            types_pb2.Row.ValueType(row)
            for row in Row
            if row not in find_unsupported_rows(manifest)
        ],
    )
    response.create_time.FromDatetime(manifest.created)
    if manifest.scale:
        response.scale.low, response.scale.high = manifest.scale.low, manifest.scale.high
    if validation := training.validation:
        response.validation.split = validation.split
        response.validation.model.update(validation.model)
        response.validation.baseline.update(validation.baseline)
    return response
