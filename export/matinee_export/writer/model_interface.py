"""The interface that a PyTorch model implements in order to be exported and served.

A `Recommender` has embedding tables and three methods, each traced into an ONNX graph. They must
use only tensor operations, and never branch on a value or convert a size to a Python number.
A user's result must not depend on the rest of the batch, or on the amount of padding.
"""

from abc import ABC, abstractmethod
from typing import NamedTuple, Self

import torch
from torch import Tensor, nn

from matinee_export.data.arrays import Array, group_by_length
from matinee_export.data.histories import Histories

_MAX_BATCH_ELEMENTS = 1 << 16
_MAX_BATCH_USERS = 1024


class Table(nn.Module):
    """A frozen embedding table, stored outside the graphs so that workers share its memory."""

    rows: Tensor

    def __init__(self, rows: Tensor) -> None:
        super().__init__()
        self.register_buffer("rows", rows.detach().contiguous(), persistent=False)

    def forward(self, indices: Tensor) -> Tensor:
        """Look up int64 `indices` `[...]`, and return their rows `[..., width]`."""
        return nn.functional.embedding(indices, self.rows)


class MovieTable(Table):
    """A table `[movies, width]`. The server appends rows for new movies with `encode_movies`."""


class UserTable(Table):
    """A table `[users, width]` of per-user parameters, plus a zero row for cold-start users."""

    def __init__(self, rows: Tensor) -> None:
        super().__init__(torch.cat([rows, rows.new_zeros(1, rows.shape[1])]))


class HistoryBatch(NamedTuple):
    """A batch of user histories, `[users, length]`, latest event first and zero-padded.

    A row may be all padding, which represents the default user.
    """

    users: Tensor  # int64 [users]: row indices of each `UserTable`; the last row if cold-start
    movies: Tensor  # int64: row indices of each `MovieTable`, including movies added later
    watched: Tensor  # float32 mask: 1 for an event, 0 for padding
    rated: Tensor  # float32 mask: 1 for an event with a rating
    ratings: Tensor  # float32: a fraction of the rating scale, 0 without a rating
    times: Tensor  # float64: Unix time in seconds, 0 if unknown

    @classmethod
    def from_histories(
        cls, histories: Histories, users: Array, device: torch.device | str = "cpu"
    ) -> Self:
        """Return the batch of the user indices `users`, on `device`."""
        arrays = (users.astype("int64"), *histories.pad_rows(users).values())
        return cls(*(torch.from_numpy(array).to(device) for array in arrays))


class MovieFeatures(NamedTuple):
    """The content features of a batch of movies."""

    tokens: Tensor  # int64 [movies, tokens]: `Vocabulary` indices, padded with 0
    years: Tensor  # float32 [movies]: the release year, 0 if unknown


class EncodedUsers(NamedTuple):
    """The output of `encode_users`, which is cached until the user's history changes."""

    state: Tensor  # [users, any width]: the input of `score`
    query: Tensor  # [users, dimensions]: matched against `retrieval_vectors` by inner product


class LiveInputs(NamedTuple):
    """The inputs of `score_live` that change with every user's feedback."""

    counters: Tensor  # int32 [users, candidates, windows × counters]: see `data.counters`
    idle_seconds: Tensor  # float32 [users]: the counters' clock minus `history.times[:, 0]`


class Scores(NamedTuple):
    """The output of `score`; each tensor is `[users, candidates]`."""

    score: Tensor  # The ranking score; higher is better.
    rating: Tensor | None = None  # A fraction of the rating scale; export rescales and clips it.
    rating_stddev: Tensor | None = None  # Also a fraction of the rating scale.


class Recommender(nn.Module, ABC):
    """A fitted model. Export collects every `Table` among its submodules, so models can nest."""

    retrieval_vectors: MovieTable
    """The vectors that the ANN index retrieves by inner product. Include any bias as a column."""

    similarity_vectors: MovieTable
    """Vectors with a norm of at most 1, whose inner product is the similarity of two movies."""

    min_candidate_count: int | None = 20
    """The minimum number of movies to retrieve for a top-10 list; None scores the whole catalog."""

    target_recall: float | None = 0.99
    """The recall@10 against exhaustive scoring that export reaches by retrieving more movies.
    None for a second-stage ranker: its reference is exact retrieval of the minimum number."""

    personalized: bool = True
    """Whether scores depend on the user."""

    neighbor_count: int = 0
    """How many leading columns of a user's state are further candidates: movie indices, the best
    first, padded with −1."""

    has_niche_query: bool = False
    """Whether the state's next columns are a query of `similarity_vectors`. The server retrieves
    its best matches, and adds its inner products to the scores. For most users it is all zeros."""

    counter_windows: tuple[int, ...] = ()
    """The window sizes of the live counters that `score_live` reads; empty if it reads none."""

    @abstractmethod
    def encode_movies(self, features: MovieFeatures) -> dict[MovieTable, Tensor]:
        """Return the rows `[movies, width]` of cold-start movies, for every `MovieTable`."""

    @abstractmethod
    def encode_users(self, history: HistoryBatch) -> EncodedUsers:
        """Encode (fold in) a batch of users. Runs at export, and whenever a history changes."""

    @abstractmethod
    def score(
        self, state: Tensor, candidates: Tensor, history: HistoryBatch, now: Tensor
    ) -> Scores:
        """Score each candidate independently of the others. Runs on every request.

        Args:
            state: `EncodedUsers.state`, `[users, width]`.
            candidates: int64 movie indices, `[users, candidates]`.
            history: The users' histories. Prefer `state`: an unused input costs nothing.
            now: The request's Unix time in seconds, float64 `[1]`.
        """

    def score_live(
        self,
        state: Tensor,
        candidates: Tensor,
        history: HistoryBatch,
        now: Tensor,
        live: LiveInputs,
    ) -> Scores:
        """Like `score`, with the live counters. Ranks the served lists, given `counter_windows`.

        `score` then serves predictions, and the lists as of each user's last event.
        """
        raise NotImplementedError


def batch_users_by_length(histories: Histories) -> list[Array]:
    """Split all user indices into batches whose padded histories fit in the CPU cache."""
    return group_by_length(histories.lengths, _MAX_BATCH_ELEMENTS, _MAX_BATCH_USERS)


@torch.no_grad()
def encode_all_users(model: Recommender, histories: Histories) -> EncodedUsers:
    """Encode every user, on the model's device."""
    device = model.retrieval_vectors.rows.device
    outputs: list[Tensor] = []
    for users in batch_users_by_length(histories):
        batch = model.encode_users(HistoryBatch.from_histories(histories, users, device))
        outputs = outputs or [rows.new_empty(histories.user_count, rows.shape[1]) for rows in batch]
        for output, rows in zip(outputs, batch, strict=True):
            output[torch.from_numpy(users).to(device)] = rows
    return EncodedUsers(*outputs)
