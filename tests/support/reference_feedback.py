"""The specified meaning of one user's events, as docs/guides/feedback.md states it.

It shares no logic with the product. Ratings are fractions of the scale.
"""

from typing import NamedTuple

from matinee.v1 import types_pb2 as types

THUMBS = {0.2: types.THUMB_DOWN, 0.9: types.THUMB_UP}
MIN_LIKED_FRACTION = 0.75
MIN_FINISHED_PROGRESS = 0.9
MIN_WATCH_AGAIN_SECONDS = 30 * 86_400
_ACTION_KINDS = {
    types.ACTION_CLICK: "click",
    types.ACTION_SAVE: "watchlist",
    types.ACTION_UNSAVE: "watchlist",
    types.ACTION_DISMISS: "dismissal",
    types.ACTION_CLEAR_OPINION: "opinion",
}


class Event(NamedTuple):
    user_id: str
    movie_id: str
    rating: float | None  # A key of `THUMBS` is sent as that thumb.
    time: float | None  # None until the server assigns it.
    action: int = types.ACTION_UNSPECIFIED
    progress: float | None = None

    @property
    def is_unfinished(self):
        return self.progress is not None and self.progress < MIN_FINISHED_PROGRESS

    @property
    def kind(self):
        if self.action:
            return _ACTION_KINDS[self.action]
        if self.rating is not None:
            return "opinion"
        return "partial" if self.is_unfinished else "finished"

    @property
    def precedence(self):
        is_undo = self.action in (types.ACTION_UNSAVE, types.ACTION_CLEAR_OPINION)
        return self.time, is_undo, self.rating or 0, 1 if self.progress is None else self.progress


class ReferenceUser:
    """Holds the latest event of each kind, for each movie."""

    def __init__(self, events):
        self._events = sorted(events, key=lambda event: event.precedence)
        self._latest = {(event.movie_id, event.kind): event for event in self._events}

    def select_latest(self, *kinds):
        """Return events by movie id. If a movie has several of `kinds`, the last kind's."""
        return {e.movie_id: e for kind in kinds for e in self._latest.values() if e.kind == kind}

    def list_retained_events(self):
        """Return the latest event of each kind, and the first finished watch."""
        first = {e.movie_id: e for e in reversed(self._events) if e.kind == "finished"}
        earlier = [e for e in first.values() if e.time < self._latest[e.movie_id, e.kind].time]
        return [*self._latest.values(), *earlier]

    def get_ratings(self):
        """Return the rating of each watched movie, or None if it has none."""
        return {id_: e.rating for id_, e in self.select_latest("finished", "opinion").items()}

    def get_watched_ids(self):
        """Return the movies that were rated or played, also in part."""
        return set(self.select_latest("finished", "opinion", "partial"))

    def get_dismissed_ids(self):
        return set(self.select_latest("dismissal"))

    def get_saved_ids(self):
        listings = self.select_latest("watchlist")
        return {id_ for id_, event in listings.items() if event.action == types.ACTION_SAVE}

    def get_progress(self):
        """Return the progress of each movie whose latest play is unfinished."""
        plays = [event for event in self._latest.values() if not event.action]
        plays.sort(key=lambda event: (event.time, not event.is_unfinished))
        latest_plays = {event.movie_id: event for event in plays}
        return {id_: e.progress for id_, e in latest_plays.items() if e.is_unfinished}

    def get_favorite_times(self):
        """Return when each finished and liked movie was last watched or rated."""
        ratings, times = self.get_ratings(), {}
        for event in sorted(self._latest.values(), key=lambda event: event.time):
            if event.kind in ("finished", "opinion"):
                times[event.movie_id] = event.time
        return {
            movie_id: times[movie_id]
            for movie_id in ratings.keys() - self.get_progress().keys()
            if ratings[movie_id] is None or ratings[movie_id] >= MIN_LIKED_FRACTION
        }

    def get_row_ids(self, row, clock):
        """Return the movies of a row of the user's own, or None for any other row."""
        match row:
            case types.ROW_CONTINUE_WATCHING:
                return set(self.get_progress())
            case types.ROW_SAVED:
                return self.get_saved_ids()
            case types.ROW_WATCH_AGAIN:
                times = self.get_favorite_times()
                return {id_ for id_ in times if times[id_] <= clock - MIN_WATCH_AGAIN_SECONDS}
        return None
