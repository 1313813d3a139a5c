"""The users who make a load test's writes, and are deleted afterwards."""

import random
import uuid
from collections import deque

from matinee import Client, RecommendRequest
from matinee.v1.types_pb2 import THUMB_DOWN, THUMB_UP, Feedback
from matinee_export.errors import InputError

_USER_COUNT = 20
_HISTORY_LENGTH = 150  # About the mean of MovieLens users.


class TemporaryUsers:
    """Users who read after each write, which makes the server recompute their state."""

    def __init__(self, client: Client) -> None:
        self.id_prefix = f"loadtest-{uuid.uuid4().hex[:12]}-"
        self.user_ids = [f"{self.id_prefix}{index}" for index in range(_USER_COUNT)]
        self._client = client
        self._rng = random.Random(0)
        self._movie_ids: list[str] = []
        self._pending_readers: deque[str] = deque(maxlen=_USER_COUNT)

    def record_histories(self, timeout: float) -> None:
        response = self._client.recommend(count=1000, timeout=timeout)
        self._movie_ids = [movie.movie_id for movie in response.recommendations]
        if not self._movie_ids:
            raise InputError("the server returns no movies to record feedback on")
        length = min(_HISTORY_LENGTH, (len(self._movie_ids) + 1) // 2)
        for user_id in self.user_ids:
            history = [
                self._make_thumb(user_id, m) for m in self._rng.sample(self._movie_ids, length)
            ]
            self._client.record_feedback(history, timeout=timeout)

    def record_thumb(self) -> None:
        user_id, movie_id = self._rng.choice(self.user_ids), self._rng.choice(self._movie_ids)
        self._client.record_feedback([self._make_thumb(user_id, movie_id)])
        self._pending_readers.append(user_id)

    def assign_reader(self, request: RecommendRequest) -> RecommendRequest:
        """Return `request` as made by a user who wrote and has not read since, if there is one."""
        try:
            user_id = self._pending_readers.popleft()
        except IndexError:
            return request
        assigned = RecommendRequest()
        assigned.CopyFrom(request)
        assigned.user_id, assigned.page_token = user_id, ""
        return assigned

    def _make_thumb(self, user_id: str, movie_id: str) -> Feedback:
        thumb = self._rng.choice((THUMB_UP, THUMB_DOWN))
        return Feedback(user_id=user_id, movie_id=movie_id, thumb=thumb)
