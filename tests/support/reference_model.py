"""The specified behavior of the service, in plain collections: no revisions, overlays or indexes.

It shares no logic with the product. Ratings are fractions of the scale, and None is a watch.
"""

from collections import Counter
from dataclasses import dataclass, field
from math import inf
from uuid import uuid4

from matinee.v1 import types_pb2
from matinee_export.data.movie import Movie
from matinee_export.data.rating_scale import RatingScale
from tests.support.reference_feedback import Event, ReferenceUser

IMPRESSION_RETENTION_SECONDS = 30 * 86_400


@dataclass
class ReferenceVersion:
    """The inputs of one training."""

    name: str
    number: int  # Increases with each training.
    model: str
    scale: RatingScale
    rows: list[Event]
    movies_file: dict[str, Movie] | None
    writes: list[object]  # `ReferenceStore.writes` when the training read the store.
    row_owners: dict[tuple[str, str], tuple[str | None, ...]]  # Likewise.


@dataclass
class ReferenceStore:
    """The state that a backup of the store saves. It is the same for every version."""

    catalog: dict[str, Movie]
    movies_file: dict[str, Movie]  # The latest one that a served version was trained on.
    # For the (user_id, movie_id) of each file row: that user, then each merge's target. A deletion
    # appends None.
    row_owners: dict[tuple[str, str], tuple[str | None, ...]]
    movies_file_number: int = 0  # The `number` of that version.
    file_edit_numbers: dict[str, int] = field(default_factory=dict)  # Likewise, by edited movie.
    hidden_ids: set[str] = field(default_factory=set)
    events: list[Event] = field(default_factory=list)
    # By (user_id, recommendation_id, movie_id).
    impression_times: dict[tuple[str, str, str], float] = field(default_factory=dict)
    rules: dict[str, types_pb2.Rule] = field(default_factory=dict)
    deleted_events: set[Event] = field(default_factory=set)
    # The latest deletion's time by (user_id, movie_id). A `movie_id` of None means the user.
    deletion_times: dict[tuple[str, str | None], float] = field(default_factory=dict)
    writes: list[object] = field(default_factory=list)  # A value for each commit, in order.

    def record_events(self, events, clock):
        """Events without a time get the server's `clock`. Those of one pair keep their order."""
        self.writes.append(events)
        counts = Counter()
        for event in events:
            if event.time is None:
                self.events.append(event._replace(time=clock + 1e-6 * counts[event[:2]]))
                counts[event[:2]] += 1
            else:
                self.events.append(event)

    def may_be_redelivery(self, event):
        """Return whether `event` is not after a deletion, or not after the deleted feedback."""
        times = [self.deletion_times.get(key, -inf) for key in _list_deletion_keys(event)]
        times += [other.time for other in self.deleted_events if other[:2] == event[:2]]
        return event.time <= max(times)

    def record_impressions(self, user_id, recommendation_id, movie_ids, time, clock):
        self.writes.append((user_id, recommendation_id, movie_ids))
        if time > clock - IMPRESSION_RETENTION_SECONDS:
            for movie_id in movie_ids:
                self.impression_times.setdefault((user_id, recommendation_id, movie_id), time)

    def delete_events(self, user_id, movie_id, time, *, keeps_later=False):
        """Delete a pair's feedback, or with a `movie_id` of None the user."""
        key = (user_id, movie_id)
        self.writes.append((key, time))
        previous_time = max(self.deletion_times.get(k, -inf) for k in (key, (user_id, None)))
        if keeps_later and time <= previous_time:
            return
        self.deletion_times[key] = max(time, previous_time)
        max_time = time if keeps_later else inf
        deleted = {e for e in self.events if key in _list_deletion_keys(e) and e.time <= max_time}
        self.deleted_events |= deleted
        self.events = [event for event in self.events if event not in deleted]
        self._move_rows(user_id, movie_id, None)
        if movie_id is None:
            self.impression_times = {
                impression: impression_time
                for impression, impression_time in self.impression_times.items()
                if impression[0] != user_id or impression_time > max_time
            }

    def merge_users(self, source_id, target_id, served_versions, clock):
        moved = [row for version in served_versions for row in self._list_rows(version, source_id)]
        moved += [event for event in self.events if event.user_id == source_id]
        self.events += [event._replace(user_id=target_id) for event in moved]
        for (user_id, *impression), time in list(self.impression_times.items()):
            if user_id == source_id:
                self.impression_times.setdefault((target_id, *impression), time)
        self._move_rows(source_id, None, target_id)
        self.delete_events(source_id, None, clock)

    def _move_rows(self, user_id, movie_id, target_id):
        for key, owners in self.row_owners.items():
            if owners[-1] == user_id and movie_id in (None, key[1]):
                self.row_owners[key] = (*owners, target_id)

    def _list_rows(self, version, user_id):
        """Return the rows that `version` learned as the user's, unless moved or deleted since."""
        return [
            row._replace(user_id=user_id)
            for row in version.rows
            if (owners := self.row_owners[row[:2]])[-1] == user_id
            and owners == version.row_owners[row[:2]]
        ]

    def upsert_movie(self, movie):
        self.writes.append(movie)
        self.catalog[movie.movie_id] = movie

    def delete_movie(self, movie_id):
        self.writes.append(Movie(movie_id, in_catalog=False))
        self.catalog.pop(movie_id, None)

    def set_hidden(self, movie_id, is_hidden):
        self.writes.append((movie_id, is_hidden))
        (self.hidden_ids.add if is_hidden else self.hidden_ids.discard)(movie_id)

    def set_rule(self, name, rule):
        """A `rule` of None deletes the rule of that name."""
        self.writes.append((name, rule))
        self.rules = {n: r for n, r in (self.rules | {name: rule}).items() if r is not None}

    def apply_movies_file(self, version):
        """Apply the edits in a newly served version's file, except where a write is later."""
        if version.movies_file is None or version.number <= self.movies_file_number:
            return
        later_writes = self.writes[len(version.writes) :]
        upserted_ids = {write.movie_id for write in later_writes if isinstance(write, Movie)}
        for movie_id, movie in version.movies_file.items():
            if movie != self.movies_file.get(movie_id) and movie_id not in upserted_ids:
                self.catalog[movie_id], self.file_edit_numbers[movie_id] = movie, version.number
        self.movies_file, self.movies_file_number = version.movies_file, version.number
        self.writes.append(version.name)

    def apply_lost_file_edits(self, lost_store):
        """Apply the file's edits since this backup, and return whether there are any."""
        numbers = lost_store.file_edit_numbers
        movie_ids = [id_ for id_, number in numbers.items() if number > self.movies_file_number]
        self.catalog |= {movie_id: lost_store.movies_file[movie_id] for movie_id in movie_ids}
        self.movies_file, self.file_edit_numbers = lost_store.movies_file, numbers
        self.movies_file_number = lost_store.movies_file_number
        self.writes += [uuid4()] * bool(movie_ids)
        return bool(movie_ids)

    def has_writes_of(self, version):
        """Return False if a restore may have lost a write that `version` was trained on."""
        return self.writes[: len(version.writes)] == version.writes

    def is_user_deleted(self, user_id):
        """Return whether the user was deleted, and has no feedback or file row since."""
        has_events = any(event.user_id == user_id for event in self.events)
        has_rows = any(owners[-1] == user_id for owners in self.row_owners.values())
        return (user_id, None) in self.deletion_times and not has_events and not has_rows

    def get_user(self, version, user_id):
        """Return what `version` knows of the user. With None, only what the store holds."""
        rows = self._list_rows(version, user_id) if version else []
        return ReferenceUser([*rows, *(e for e in self.events if e.user_id == user_id)])

    def list_impressions(self, user_id):
        """Return the sorted `(recommendation_id, movie_id)` pairs of the user."""
        return sorted(key[1:] for key in self.impression_times if key[0] == user_id)

    def get_visible_ids(self, clock):
        return {
            movie_id
            for movie_id, movie in self.catalog.items()
            if movie_id not in self.hidden_ids
            and (movie.available_from or -inf) <= clock < (movie.available_until or inf)
        }

    def get_eligible_ids(self, version, request, clock):
        """Return what a `RecommendRequest` may list. Rules and exploration do not change it."""
        movie_ids = self.select_movie_ids(request.filter) & self.get_visible_ids(clock)
        lists_watched = request.row in (types_pb2.ROW_CONTINUE_WATCHING, types_pb2.ROW_WATCH_AGAIN)
        for user_id in (request.user_id, *request.group_user_ids):
            user = self.get_user(version, user_id)
            movie_ids -= user.get_dismissed_ids()
            if (row_ids := user.get_row_ids(request.row, clock)) is not None:
                movie_ids &= row_ids
            if not lists_watched and not request.filter.include_watched:
                movie_ids -= user.get_watched_ids()
        return movie_ids

    def select_movie_ids(self, movie_filter):
        return {id_ for id_, movie in self.catalog.items() if _matches_filter(movie, movie_filter)}

    def list_active_pins(self, request, clock):
        """Return the pin rules that apply to a `RecommendRequest`, by position and then name."""
        rules = {name: r for name, r in self.rules.items() if name not in request.ignored_rules}
        rules |= {rule.name: rule for rule in request.preview_rules}
        pins = [
            rule
            for rule in rules.values()
            if rule.pin_position
            and (not rule.rows or request.row in rule.rows)
            and rule.start_time.seconds <= clock < (rule.end_time.seconds or inf)
        ]
        return sorted(pins, key=lambda rule: (rule.pin_position, rule.name))


@dataclass
class ReferenceRepository:
    """The versions, by name and oldest first, and the pointer to those that are served."""

    versions: dict[str, ReferenceVersion]
    live: str
    candidate: str = ""
    share: float = 0
    previous: list[str] = field(default_factory=list)
    marked: set[str] = field(default_factory=set)  # Rejected or rolled back.

    def list_served_versions(self):
        return [self.versions[name] for name in (self.live, self.candidate) if name]

    def get_default_name(self):
        """Return the version that `promote` means without a name, or None."""
        unmarked = [name for name in self.versions if name not in self.marked]
        return self.candidate or (unmarked[-1] if unmarked else None)

    def promote_version(self, name):
        self.marked.discard(name)
        self.previous = [other for other in (*self.previous, self.live) if other != name]
        self.live = name
        if name == self.candidate:
            self.candidate, self.share = "", 0

    def start_trial(self, name, share):
        self.marked.discard(name)
        self.candidate, self.share = name, share

    def roll_back(self):
        self.marked.add(self.candidate or self.live)
        if self.candidate:
            self.candidate, self.share = "", 0
        else:
            self.live = self.previous.pop()
            self.marked.discard(self.live)

    def prune_versions(self, keep):
        """Retain the served versions and `keep` others: the rollback target, then the newest."""
        by_priority = dict.fromkeys([*self.previous[-1:], *reversed(self.versions)])
        unserved = [name for name in by_priority if name not in (self.live, self.candidate)]
        for name in unserved[keep:]:
            del self.versions[name]
        self.previous = [name for name in self.previous if name in self.versions]


def _list_deletion_keys(event):
    return [(event.user_id, None), (event.user_id, event.movie_id)]


def _matches_filter(movie, movie_filter):
    genres, labels, year = set(movie.genres), set(movie.labels), movie.year
    return (
        movie.movie_id not in movie_filter.exclude_movie_ids
        and (not movie_filter.movie_ids or movie.movie_id in movie_filter.movie_ids)
        and (not movie_filter.genres or genres & set(movie_filter.genres))
        and not genres & set(movie_filter.exclude_genres)
        and set(movie_filter.labels) <= labels
        and (not movie_filter.any_labels or labels & set(movie_filter.any_labels))
        and not labels & set(movie_filter.exclude_labels)
        and (not movie_filter.tags or set(movie.tags) & set(movie_filter.tags))
        and (not movie_filter.min_year or (year and year >= movie_filter.min_year))
        and (not movie_filter.max_year or (year and year <= movie_filter.max_year))
    )
