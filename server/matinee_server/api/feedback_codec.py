"""Converts between feedback messages and events."""

import time
from collections.abc import Sequence

import numpy as np
from google.protobuf.timestamp_pb2 import Timestamp

from matinee.v1 import feedback_pb2, types_pb2
from matinee_export.data.events import Action
from matinee_export.data.rating_scale import MIN_LIKED_FRACTION, THUMB_DOWN, THUMB_UP, RatingScale
from matinee_server.api.field_checks import check_id, check_length, check_string, prefix_field
from matinee_server.domain.errors import RequestError
from matinee_server.domain.events import Event

MAX_CLOCK_SKEW_SECONDS = 300

_MICROSECOND = 1e-6
_THUMB_FRACTIONS = {types_pb2.THUMB_UP: THUMB_UP, types_pb2.THUMB_DOWN: THUMB_DOWN}
_ACTIONS = {action.value: action for action in Action}

type _TimedMessage = (
    types_pb2.Feedback
    | feedback_pb2.RecordImpressionsRequest
    | feedback_pb2.DeleteFeedbackRequest
    | feedback_pb2.DeleteUserRequest
)


def decode_events(
    messages: Sequence[types_pb2.Feedback],
    field: str,
    scale: RatingScale | None,
    *,
    require_user_id: bool = False,
) -> list[Event]:
    """Convert feedback to events, whose ratings are fractions of `scale`."""
    return list(decode_entries(messages, field, scale, require_user_id).values())


def decode_entries(
    messages: Sequence[types_pb2.Feedback],
    field: str,
    scale: RatingScale | None,
    require_user_id: bool,
    errors: dict[int, RequestError] | None = None,
) -> dict[int, Event]:
    """Return the events by index. An invalid entry is added to `errors`, or else raises."""
    check_length(messages, field)
    check_user_id = check_id if require_user_id else check_string
    now = time.time()
    decoded: dict[int, Event] = {}
    default_times: dict[tuple[str, str], float] = {}
    for index, message in enumerate(messages):
        try:
            pair = check_user_id(message.user_id, "user_id"), check_id(message.movie_id, "movie_id")
            if (event_time := decode_event_time(message, now)) is None:
                # Of a pair's entries without a time, the last must be the latest.
                previous_time = default_times.get(pair)
                event_time = previous_time + _MICROSECOND if previous_time else now
                default_times[pair] = event_time
            decoded[index] = _decode_event(message, *pair, event_time, scale)
        except RequestError as error:
            if errors is None:
                raise prefix_field(f"{field}[{index}]", error) from None
            errors[index] = error
    return decoded


def _decode_event(
    message: types_pb2.Feedback,
    user_id: str,
    movie_id: str,
    event_time: float,
    scale: RatingScale | None,
) -> Event:
    opinion = message.WhichOneof("opinion")
    progress = message.progress if message.HasField("progress") else None
    if (action := _ACTIONS.get(message.action)) is None:
        raise RequestError("action", "is not a known Action")
    if action is not Action.WATCH and (opinion or progress is not None):
        raise RequestError(opinion or "progress", f"must be unset with ACTION_{action.name}")
    if progress is not None and not 0 <= progress <= 1:
        raise RequestError("progress", "must be from 0 to 1")
    if list_id := message.recommendation_id:
        check_string(list_id, "recommendation_id")
    rating = _decode_rating(message, opinion, scale) if opinion else None
    is_thumb = opinion == "thumb"
    return Event(user_id, movie_id, rating, event_time, action, progress, list_id, is_thumb)


def _decode_rating(message: types_pb2.Feedback, opinion: str, scale: RatingScale | None) -> float:
    if opinion == "thumb":
        if message.thumb not in _THUMB_FRACTIONS:
            raise RequestError("thumb", "must be THUMB_UP or THUMB_DOWN")
        return _THUMB_FRACTIONS[message.thumb]
    if scale is None:
        raise RequestError("rating", "the model was trained without ratings: send a thumb instead")
    rating = message.rating
    if rating in scale:
        return scale.to_fraction(rating)
    # A float32 field can round a bound of the scale, such as 0.1, to just outside it.
    for bound, fraction in ((scale.low, 0.0), (scale.high, 1.0)):
        if rating == np.float32(bound):
            return fraction
    raise RequestError("rating", f"must be from {scale}")


def decode_event_time(message: _TimedMessage, now: float) -> float | None:
    if not message.HasField("event_time"):
        return None
    timestamp = message.event_time
    if not 0 <= timestamp.nanos < 10**9:
        raise RequestError("event_time", "is not a valid timestamp")
    if timestamp.seconds <= 0:  # What some stubs send for a date that they failed to convert.
        raise RequestError("event_time", "must be after 1970-01-01T00:00:00Z, or unset")
    if timestamp.seconds > now + MAX_CLOCK_SKEW_SECONDS:
        raise RequestError("event_time", f"is over {MAX_CLOCK_SKEW_SECONDS} seconds in the future")
    return timestamp.seconds + timestamp.nanos / 1e9


def fill_feedback(message: types_pb2.Feedback, event: Event, scale: RatingScale | None) -> None:
    # user_id is omitted: 10,000 copies of a long one would not fit a reply.
    message.movie_id = event.movie_id
    if event.rating is not None:
        if scale is not None and not event.is_thumb:
            message.rating = scale.to_rating(event.rating)
        else:
            liked = event.rating >= MIN_LIKED_FRACTION
            message.thumb = types_pb2.THUMB_UP if liked else types_pb2.THUMB_DOWN
    if event.action:
        message.action = types_pb2.Action.ValueType(event.action)
    if event.progress is not None:
        message.progress = event.progress
    if event.recommendation_id:
        message.recommendation_id = event.recommendation_id
    if event.time:  # 0 means that the row had no time.
        fill_timestamp(message.event_time, event.time)


def fill_timestamp(timestamp: Timestamp, unix_time: float) -> None:
    timestamp.seconds, microseconds = divmod(round(unix_time * 1e6), 10**6)
    timestamp.nanos = microseconds * 1000
