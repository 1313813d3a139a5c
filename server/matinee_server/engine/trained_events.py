"""A user's data in a model version, as events."""

from math import isnan

from matinee_export.data.events import Action
from matinee_export.format.model_version import ModelVersion
from matinee_server.domain.events import Event
from matinee_server.engine.user_activity import UserHistory


def list_trained_events(version: ModelVersion, user_id: str) -> list[Event]:
    """Return the user's history and activity. It is safe on any thread."""
    if (index := version.user_ids.get_index(user_id)) is None:
        return []
    history, movie_ids = UserHistory.from_histories(version.histories, index), version.movie_ids
    activity = version.activity.list_events(index) if version.activity else []
    active_movies = {event[1] for event in activity}
    return [
        Event(user_id, movie_ids[movie], None if isnan(rating) else rating, time)
        for movie, rating, time in history.list_entries()
        if movie not in active_movies
    ] + [Event(user_id, movie_ids[e[1]], e[2], e[3], Action(e[4]), e[5]) for e in activity]
