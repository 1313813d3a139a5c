"""The latest impressions, by user and by movie, in bounded memory."""

from collections import deque
from collections.abc import Iterable
from struct import Struct
from zlib import crc32

import numpy as np

from matinee_export.data.arrays import Array
from matinee_export.data.events import hash_id
from matinee_server.domain.events import (
    IMPRESSION_RETENTION_SECONDS,
    MAX_LIVE_IMPRESSION_LISTS,
    Impression,
)
from matinee_server.engine.catalog import Catalog

HALF_LIFE_SECONDS = 7 * 86_400
_MAX_USER_BYTES = 1 << 15  # A list reads its user's latest 4,096 records, however many there are.
_MAX_CACHED_IDS = 1 << 16

# A user's log has, for each list, a header and then a record for each movie. A header is a record
# whose `time` is the list's checksum and whose `movie` is minus the number of its records.
_RECORD = Struct("<Ii")
_RECORD_DTYPE = np.dtype([("time", "<u4"), ("movie", "<i4")])


class ImpressionLog:
    """Holds the latest `MAX_LIVE_IMPRESSION_LISTS` lists. Recording one again changes nothing."""

    def __init__(self, catalog: Catalog) -> None:
        self._catalog = catalog
        self._logs: dict[bytes, bytearray] = {}
        # Each list's user and log, oldest first. A deleted user's log is empty.
        self._queued_users, self._queued_logs = deque[bytes](), deque[bytearray]()
        self._counts = np.zeros(0, np.int32)
        self._rows_by_id: dict[str, int] = {}

    def record_impressions(self, impressions: Iterable[Impression]) -> None:
        for user_id, recommendation_id, movie_ids, time in impressions:
            movies = [row for row in map(self._find_row, movie_ids) if row is not None]
            if not movies:
                continue
            header = _RECORD.pack(
                crc32(f"{recommendation_id}\0{movie_ids[0]}".encode()), -len(movies)
            )
            log = self._logs.setdefault(user_hash := hash_id(user_id), bytearray())
            if log.find(header, -_MAX_USER_BYTES) >= 0:
                continue
            records = np.empty(len(movies), _RECORD_DTYPE)
            records["time"], records["movie"] = time, movies
            log += header + records.tobytes()
            self._add_counts(records["movie"], 1)
            self._queued_users.append(user_hash)
            self._queued_logs.append(log)
            if len(self._queued_logs) > MAX_LIVE_IMPRESSION_LISTS:
                self._evict_oldest_list()

    def delete_user(self, user_hash: bytes) -> None:
        if log := self._logs.pop(user_hash, None):
            self._add_counts(_parse_records(log)["movie"], -1)
            log.clear()

    def count_by_user(self, user_id: str, now: float) -> tuple[Array, Array] | None:
        """Return the movies that a user was shown, and their counts with exponential decay."""
        if not (self._logs and (log := self._logs.get(hash_id(user_id)))):
            return None
        records = _parse_records(log[-_MAX_USER_BYTES:])
        ages = np.maximum(now - records["time"], 0)
        weights = np.exp2(ages / -HALF_LIFE_SECONDS) * (ages < IMPRESSION_RETENTION_SECONDS)
        movies, positions = np.unique(records["movie"], return_inverse=True)
        return movies.astype(np.int64), np.bincount(positions, weights)

    def count_by_movie(self, movies: Array, now: float) -> Array:
        while self._queued_logs and self._get_oldest_time() < now - IMPRESSION_RETENTION_SECONDS:
            self._evict_oldest_list()
        self._reserve_counts()
        return self._counts[movies]

    def _find_row(self, movie_id: str) -> int | None:
        row = self._rows_by_id.get(movie_id)
        if row is None and (row := self._catalog.get_row(movie_id)) is not None:
            if len(self._rows_by_id) == _MAX_CACHED_IDS:
                self._rows_by_id.clear()
            self._rows_by_id[movie_id] = row
        return row

    def _get_oldest_time(self) -> int:
        log = self._queued_logs[0]
        return _RECORD.unpack_from(log, _RECORD.size)[0] if log else 0

    def _evict_oldest_list(self) -> None:
        user_hash, log = self._queued_users.popleft(), self._queued_logs.popleft()
        if log:
            size = _RECORD.size * (1 - _RECORD.unpack_from(log)[1])
            self._add_counts(_parse_records(log[:size])["movie"], -1)
            del log[:size]
            if not log:
                del self._logs[user_hash]

    def _add_counts(self, movies: Array, increment: int) -> None:
        self._reserve_counts()
        np.add.at(self._counts, movies, np.int32(increment))

    def _reserve_counts(self) -> None:
        if (missing := len(self._catalog) - len(self._counts)) > 0:
            self._counts = np.pad(self._counts, (0, missing + len(self._counts) // 8))


def _parse_records(log: bytearray) -> Array:
    """Return a copy of the movies' records, without the headers."""
    records = np.frombuffer(log, _RECORD_DTYPE)
    return records[records["movie"] >= 0]
