"""Request builders, one for each method of `Client` and `AsyncClient`.

The `.proto` files describe the arguments. A `timeout`, in seconds, overrides the client's own.
"""

from collections.abc import Iterable, Mapping
from datetime import UTC, datetime
from typing import NamedTuple

from google.protobuf.field_mask_pb2 import FieldMask
from google.protobuf.message import Message
from google.protobuf.timestamp_pb2 import Timestamp

from matinee.v1 import admin_pb2, catalog_pb2, feedback_pb2, recommender_pb2
from matinee.v1.types_pb2 import (
    ROW_UNSPECIFIED,
    THUMB_DOWN,
    THUMB_UP,
    Action,
    Feedback,
    Filter,
    Movie,
    Row,
    Rule,
)

type History = Iterable[Feedback] | Mapping[str, float | None]
"""Feedback messages, or ratings by movie id, where None is a watch."""


class Call[Response: Message](NamedTuple):
    """A request to a unary RPC, such as "Recommend", that returns a `Response`."""

    rpc: str
    request: Message
    timeout: float | None = None


def recommend(
    user_id: str = "",
    count: int = 10,
    *,
    history: History = (),
    filter: Filter | None = None,
    diversity: float = 0.0,
    explain: bool = False,
    page_token: str = "",
    model_version: str = "",
    row: Row.ValueType = ROW_UNSPECIFIED,
    anchor_movie_id: str = "",
    group_user_ids: Iterable[str] = (),
    exploration: float = 0.0,
    with_attributes: bool = False,
    preview_rules: Iterable[Rule] = (),
    ignored_rules: Iterable[str] = (),
    timeout: float | None = None,
) -> Call[recommender_pb2.RecommendResponse]:
    """Recommend movies. For an anonymous user, pass `history` and no `user_id`."""
    request = recommender_pb2.RecommendRequest(
        user_id=user_id,
        count=count,
        history=_convert_history(history),
        filter=filter,
        diversity=diversity,
        explain=explain,
        page_token=page_token,
        model_version=model_version,
        row=row,
        anchor_movie_id=anchor_movie_id,
        group_user_ids=_check_list(group_user_ids, "group_user_ids"),
        exploration=exploration,
        with_attributes=with_attributes,
        preview_rules=preview_rules,
        ignored_rules=_check_list(ignored_rules, "ignored_rules"),
    )
    return Call("Recommend", request, timeout)


def batch_recommend(
    requests: Iterable[recommender_pb2.RecommendRequest],
    *,
    distinct: bool = False,
    timeout: float | None = None,
) -> Call[recommender_pb2.BatchRecommendResponse]:
    """Recommend for several requests. Each result holds a `response` or an `error`."""
    request = recommender_pb2.BatchRecommendRequest(requests=requests, distinct=distinct)
    return Call("BatchRecommend", request, timeout)


def predict_ratings(
    user_id: str,
    movie_ids: Iterable[str],
    *,
    history: History = (),
    model_version: str = "",
    timeout: float | None = None,
) -> Call[recommender_pb2.PredictRatingsResponse]:
    """Predict a user's ratings of `movie_ids`."""
    request = recommender_pb2.PredictRatingsRequest(
        user_id=user_id,
        movie_ids=_check_list(movie_ids, "movie_ids"),
        history=_convert_history(history),
        model_version=model_version,
    )
    return Call("PredictRatings", request, timeout)


def find_similar_movies(
    movie_id: str,
    count: int = 10,
    *,
    filter: Filter | None = None,
    user_id: str = "",
    model_version: str = "",
    with_attributes: bool = False,
    timeout: float | None = None,
) -> Call[recommender_pb2.FindSimilarMoviesResponse]:
    """Find the movies most similar to `movie_id`, excluding those that `user_id` has watched."""
    request = recommender_pb2.FindSimilarMoviesRequest(
        movie_id=movie_id,
        count=count,
        filter=filter,
        user_id=user_id,
        model_version=model_version,
        with_attributes=with_attributes,
    )
    return Call("FindSimilarMovies", request, timeout)


def search_movies(
    query: str,
    count: int = 10,
    *,
    filter: Filter | None = None,
    user_id: str = "",
    include_hidden: bool = False,
    timeout: float | None = None,
) -> Call[recommender_pb2.SearchMoviesResponse]:
    """Search movies by title, person or tag, forgiving typing errors."""
    request = recommender_pb2.SearchMoviesRequest(
        query=query, count=count, filter=filter, user_id=user_id, include_hidden=include_hidden
    )
    return Call("SearchMovies", request, timeout)


def get_user_profile(
    user_id: str, *, timeout: float | None = None
) -> Call[recommender_pb2.GetUserProfileResponse]:
    """Get a user's feedback and genre affinities."""
    return Call("GetUserProfile", recommender_pb2.GetUserProfileRequest(user_id=user_id), timeout)


def get_model(
    model_version: str = "", *, timeout: float | None = None
) -> Call[recommender_pb2.GetModelResponse]:
    """Get the metadata of `model_version`, by default the live version."""
    return Call("GetModel", recommender_pb2.GetModelRequest(model_version=model_version), timeout)


def record_feedback(
    feedback: Iterable[Feedback], *, allow_partial: bool = False, timeout: float | None = None
) -> Call[feedback_pb2.RecordFeedbackResponse]:
    """Store feedback. A missing `event_time` is set once, so no retry overrides a later write.

    The input messages are not modified: to retry the call yourself, set their `event_time`.
    """
    request = feedback_pb2.RecordFeedbackRequest(feedback=feedback, allow_partial=allow_partial)
    for entry in request.feedback:
        if not entry.HasField("event_time"):
            entry.event_time.GetCurrentTime()
    return Call("RecordFeedback", request, timeout)


def rate(
    user_id: str,
    movie_id: str,
    rating: float,
    *,
    event_time: datetime | None = None,
    timeout: float | None = None,
) -> Call[feedback_pb2.RecordFeedbackResponse]:
    """Store a rating, on the scale of the training data."""
    return _build_feedback_call(
        Feedback(user_id=user_id, movie_id=movie_id, rating=rating), event_time, timeout
    )


def thumb(
    user_id: str,
    movie_id: str,
    *,
    up: bool,
    event_time: datetime | None = None,
    timeout: float | None = None,
) -> Call[feedback_pb2.RecordFeedbackResponse]:
    """Store a thumb, up or down."""
    feedback = Feedback(user_id=user_id, movie_id=movie_id, thumb=THUMB_UP if up else THUMB_DOWN)
    return _build_feedback_call(feedback, event_time, timeout)


def watch(
    user_id: str,
    movie_id: str,
    *,
    progress: float | None = None,
    recommendation_id: str = "",
    event_time: datetime | None = None,
    timeout: float | None = None,
) -> Call[feedback_pb2.RecordFeedbackResponse]:
    """Store a watch event, which has no rating or thumb. `progress` is from 0 to 1."""
    feedback = Feedback(
        user_id=user_id, movie_id=movie_id, progress=progress, recommendation_id=recommendation_id
    )
    return _build_feedback_call(feedback, event_time, timeout)


def record_action(
    user_id: str,
    movie_id: str,
    action: Action.ValueType,
    *,
    recommendation_id: str = "",
    event_time: datetime | None = None,
    timeout: float | None = None,
) -> Call[feedback_pb2.RecordFeedbackResponse]:
    """Store a click, a save, a dismissal or another `Action`."""
    feedback = Feedback(
        user_id=user_id, movie_id=movie_id, action=action, recommendation_id=recommendation_id
    )
    return _build_feedback_call(feedback, event_time, timeout)


def record_impressions(
    user_id: str,
    recommendation_id: str,
    movie_ids: Iterable[str],
    *,
    event_time: datetime | None = None,
    timeout: float | None = None,
) -> Call[feedback_pb2.RecordImpressionsResponse]:
    """Store the movies of a list that a user was shown. `event_time` defaults to now."""
    request = feedback_pb2.RecordImpressionsRequest(
        user_id=user_id,
        recommendation_id=recommendation_id,
        movie_ids=_check_list(movie_ids, "movie_ids"),
        event_time=_convert_time(event_time or datetime.now(UTC)),
    )
    return Call("RecordImpressions", request, timeout)


def delete_feedback(
    user_id: str, movie_id: str, *, event_time: datetime | None = None, timeout: float | None = None
) -> Call[feedback_pb2.DeleteFeedbackResponse]:
    """Delete a user's feedback on a movie. Never retried; safe to repeat with `event_time`."""
    request = feedback_pb2.DeleteFeedbackRequest(
        user_id=user_id, movie_id=movie_id, event_time=_convert_time(event_time)
    )
    return Call("DeleteFeedback", request, timeout)


def delete_user(
    user_id: str, *, event_time: datetime | None = None, timeout: float | None = None
) -> Call[feedback_pb2.DeleteUserResponse]:
    """Delete a user. Never retried; safe to repeat with `event_time`."""
    request = feedback_pb2.DeleteUserRequest(user_id=user_id, event_time=_convert_time(event_time))
    return Call("DeleteUser", request, timeout)


def merge_users(
    source_user_id: str, target_user_id: str, *, timeout: float | None = None
) -> Call[feedback_pb2.MergeUsersResponse]:
    """Move the whole history of one user, such as a visitor who signs in, to another."""
    request = feedback_pb2.MergeUsersRequest(
        source_user_id=source_user_id, target_user_id=target_user_id
    )
    return Call("MergeUsers", request, timeout)


def export_user(
    user_id: str, *, page_size: int = 0, page_token: str = "", timeout: float | None = None
) -> Call[feedback_pb2.ExportUserResponse]:
    """List a user's stored feedback and impressions, by page."""
    request = feedback_pb2.ExportUserRequest(
        user_id=user_id, page_size=page_size, page_token=page_token
    )
    return Call("ExportUser", request, timeout)


def upsert_movies(
    movies: Iterable[Movie],
    *,
    update_mask: Iterable[str] | None = None,
    timeout: float | None = None,
) -> Call[catalog_pb2.UpsertMoviesResponse]:
    """Add or replace movies, or replace only the fields that `update_mask` names.

    Never retried, as a retry could undo a newer edit.
    """
    mask = None if update_mask is None else FieldMask(paths=_check_list(update_mask, "update_mask"))
    if mask is not None and not mask.paths:  # The server would replace every field.
        raise ValueError("update_mask is empty: name a field, or pass None to replace all")
    request = catalog_pb2.UpsertMoviesRequest(movies=movies, update_mask=mask)
    return Call("UpsertMovies", request, timeout)


def set_movies_hidden(
    movie_ids: Iterable[str], hidden: bool = True, *, timeout: float | None = None
) -> Call[catalog_pb2.SetMoviesHiddenResponse]:
    """Hide or unhide movies. Never retried, as a retry could undo a newer edit."""
    request = catalog_pb2.SetMoviesHiddenRequest(
        movie_ids=_check_list(movie_ids, "movie_ids"), hidden=hidden
    )
    return Call("SetMoviesHidden", request, timeout)


def delete_movies(
    movie_ids: Iterable[str], *, timeout: float | None = None
) -> Call[catalog_pb2.DeleteMoviesResponse]:
    """Remove movies from the catalog. Never retried, as a retry could undo a newer upsert."""
    request = catalog_pb2.DeleteMoviesRequest(movie_ids=_check_list(movie_ids, "movie_ids"))
    return Call("DeleteMovies", request, timeout)


def get_movies(
    movie_ids: Iterable[str], *, timeout: float | None = None
) -> Call[catalog_pb2.GetMoviesResponse]:
    """Get movies by id, including hidden and unavailable ones."""
    request = catalog_pb2.GetMoviesRequest(movie_ids=_check_list(movie_ids, "movie_ids"))
    return Call("GetMovies", request, timeout)


def list_movies(
    *,
    page_size: int = 0,
    page_token: str = "",
    hidden_only: bool = False,
    timeout: float | None = None,
) -> Call[catalog_pb2.ListMoviesResponse]:
    """List the catalog by page, including hidden and unavailable movies."""
    request = catalog_pb2.ListMoviesRequest(
        page_size=page_size, page_token=page_token, hidden_only=hidden_only
    )
    return Call("ListMovies", request, timeout)


def match_movies(
    entries: Iterable[catalog_pb2.MovieQuery], *, timeout: float | None = None
) -> Call[catalog_pb2.MatchMoviesResponse]:
    """Find the movie of each entry by its title, year and IMDb id."""
    return Call("MatchMovies", catalog_pb2.MatchMoviesRequest(entries=entries), timeout)


def upsert_rules(
    rules: Iterable[Rule], *, timeout: float | None = None
) -> Call[catalog_pb2.UpsertRulesResponse]:
    """Add rules, or replace them by name. Never retried, as a retry could undo a newer edit."""
    return Call("UpsertRules", catalog_pb2.UpsertRulesRequest(rules=rules), timeout)


def delete_rules(
    names: Iterable[str], *, timeout: float | None = None
) -> Call[catalog_pb2.DeleteRulesResponse]:
    """Delete rules by name. Never retried, as a retry could undo a newer upsert."""
    request = catalog_pb2.DeleteRulesRequest(names=_check_list(names, "names"))
    return Call("DeleteRules", request, timeout)


def list_rules(
    *, page_token: str = "", timeout: float | None = None
) -> Call[catalog_pb2.ListRulesResponse]:
    """List the rules by name. There are several pages only if they exceed 4 MiB."""
    return Call("ListRules", catalog_pb2.ListRulesRequest(page_token=page_token), timeout)


def get_access(*, timeout: float | None = None) -> Call[admin_pb2.GetAccessResponse]:
    """Get the name and the scopes of the client's API key."""
    return Call("GetAccess", admin_pb2.GetAccessRequest(), timeout)


def list_versions(
    *, page_size: int = 0, page_token: str = "", timeout: float | None = None
) -> Call[admin_pb2.ListVersionsResponse]:
    """List the versions of the model repository, by page."""
    request = admin_pb2.ListVersionsRequest(page_size=page_size, page_token=page_token)
    return Call("ListVersions", request, timeout)


def get_traffic(*, timeout: float | None = None) -> Call[admin_pb2.GetTrafficResponse]:
    """Get one server's call counts, latencies, errors and worker states."""
    return Call("GetTraffic", admin_pb2.GetTrafficRequest(), timeout)


def get_movie_trend(
    movie_id: str, *, timeout: float | None = None
) -> Call[admin_pb2.GetMovieTrendResponse]:
    """Get a movie's trending rank and recent activity."""
    return Call("GetMovieTrend", admin_pb2.GetMovieTrendRequest(movie_id=movie_id), timeout)


def get_results(*, timeout: float | None = None) -> Call[admin_pb2.GetResultsResponse]:
    """Get the watch rate of each version and row, and the result of a trial."""
    return Call("GetResults", admin_pb2.GetResultsRequest(), timeout)


def _build_feedback_call(
    feedback: Feedback, event_time: datetime | None, timeout: float | None
) -> Call[feedback_pb2.RecordFeedbackResponse]:
    feedback.MergeFrom(Feedback(event_time=_convert_time(event_time)))
    return record_feedback([feedback], timeout=timeout)


def _convert_time(time: datetime | None) -> Timestamp | None:
    if time is None:
        return None
    timestamp = Timestamp()
    # Protobuf would read a naive time as UTC, where `datetime.now()` means local time.
    timestamp.FromDatetime(time.astimezone())
    return timestamp


def _convert_history(history: History) -> Iterable[Feedback]:
    if isinstance(history, Mapping):
        return [
            Feedback(movie_id=movie_id)
            if rating is None
            else Feedback(movie_id=movie_id, rating=rating)
            for movie_id, rating in history.items()
        ]
    return history


def _check_list(values: Iterable[str], parameter: str) -> Iterable[str]:
    """Reject a string, since protobuf would read "12" as the ids "1" and "2"."""
    if isinstance(values, str):
        raise TypeError(f"{parameter} takes a list, not one string")
    return values
