"""Detects series, so that a user who has seen none of one is offered its first movie first."""

from collections.abc import Callable

import numpy as np
import torch
from scipy import sparse
from torch import Tensor, nn

from matinee_export.writer.model_interface import HistoryBatch, MovieTable
from matinee_training.config import FitContext
from matinee_training.data.dataset import Dataset
from matinee_training.models.layers.side_features import build_sparse_token_matrix
from matinee_training.models.two_stage.retrieval import iterate_history_batches
from matinee_training.models.two_stage.signals.base import select_most_watched

SERIES_SLOTS = 192  # In a user's state: one for each of the most watched sequels, after slot 0.

_MAX_MOVIES, _MIN_WATCH_COUNT = 4096, 5
_MIN_SIMILARITY = 0.5
_MIN_SHARED_AUDIENCE = 0.5  # The fraction of a sequel's users who have watched the first movie.
_SAMPLE_USERS = 300
_ORDERED_FRACTION = 0.97  # Of the users. A larger penalty would only bury a good recommendation.
_MARGIN, _MAX_PENALTY = 0.1, 3.0

# Maps a batch of histories and `[users, candidates]` to their scores.
type ScoreFunction = Callable[[HistoryBatch, Tensor], Tensor]


class Series(nn.Module):
    """Penalizes each sequel just enough to follow the first movie, until its series is begun."""

    def __init__(self, data: Dataset, similarity_vectors: Tensor) -> None:
        super().__init__()
        pairs = [*find_first_movies(data, similarity_vectors).items()][: SERIES_SLOTS - 1]
        self._sequels, self._firsts = torch.tensor(pairs, dtype=torch.int64).view(-1, 2).T
        # A series is identified by the slot of its most watched sequel.
        own_slots, series_slots = torch.zeros(2, data.movie_count, 1, dtype=torch.int64)
        self.series_of_slots = nn.Buffer(torch.zeros(SERIES_SLOTS, dtype=torch.int64))
        for slot, (sequel, first) in enumerate(pairs, 1):
            own_slots[sequel], series_slots[first] = slot, int(series_slots[first]) or slot
            series_slots[sequel] = self.series_of_slots[slot] = int(series_slots[first])
        self.own_slots, self.series_slots = MovieTable(own_slots), MovieTable(series_slots)
        self.penalties = nn.Buffer(torch.zeros(SERIES_SLOTS))

    @torch.no_grad()
    def fit_penalties(self, data: Dataset, score: ScoreFunction, context: FitContext) -> None:
        """Set each penalty from a sample of users' scores, which `score` gives without any."""
        if not (count := len(self._sequels)):
            return
        users = np.flatnonzero(data.histories.lengths)
        users = np.random.default_rng(context.seed).permutation(users)[:_SAMPLE_USERS]
        movies, gaps = torch.cat([self._sequels, self._firsts]).to(context.device), []
        for history in iterate_history_batches(data, users, context.device):
            sequels, firsts = score(history, movies.expand(len(history.users), -1)).chunk(2, 1)
            is_unseen = self._find_unseen_series(history)[:, 1 : count + 1] > 0
            gaps.append((sequels - firsts).where(is_unseen, torch.nan))
        quantiles = torch.cat(gaps).nanquantile(_ORDERED_FRACTION, 0).nan_to_num()
        self.penalties[1 : count + 1] = (quantiles + _MARGIN).clamp(0, _MAX_PENALTY)

    def encode_movies(self, years: Tensor) -> dict[MovieTable, Tensor]:
        zeros = torch.zeros_like(years, dtype=torch.int64)[:, None]
        return {self.own_slots: zeros, self.series_slots: zeros.clone()}

    def encode_users(self, history: HistoryBatch) -> Tensor:
        return self.penalties * self._find_unseen_series(history)

    def forward(self, penalties: Tensor, candidates: Tensor) -> Tensor:
        return penalties.gather(1, self.own_slots(candidates).flatten(1))

    def _find_unseen_series(self, history: HistoryBatch) -> Tensor:
        """Return `[users, slots]`: 1 if the user has watched no movie of that sequel's series."""
        slots = self.series_slots(history.movies)[:, :, 0] * history.watched.long()
        ones = history.watched.new_ones(slots.shape[0], SERIES_SLOTS)
        return ones.scatter(1, slots, torch.zeros_like(history.watched))[:, self.series_of_slots]


def find_first_movies(data: Dataset, similarity_vectors: Tensor) -> dict[int, int]:
    """Map each sequel to the first movie of its series, the most watched sequel first.

    A sequel shares a title word with a similar, older movie that most of its users have watched.
    """
    counts, events, catalog = data.watch_counts, data.histories, data.catalog
    movies = select_most_watched(data, _MAX_MOVIES)
    movies = movies[(counts[movies] >= _MIN_WATCH_COUNT) & (catalog.tokens.years[movies] > 0)]
    words = build_sparse_token_matrix(catalog)[movies][:, catalog.vocabulary.get_kind_mask("word")]
    vectors = similarity_vectors[movies]
    is_similar = (vectors @ vectors.T >= _MIN_SIMILARITY).cpu().numpy()
    rows, columns = (words @ words.T).nonzero()
    years = catalog.tokens.years
    is_pair = is_similar[rows, columns] & (years[movies[rows]] > years[movies[columns]])
    shape = data.user_count, data.movie_count
    audiences = sparse.csr_array(
        (np.ones(len(events), bool), events.movies, events.offsets), shape
    ).tocsc()
    users = [audiences.indices[slice(*audiences.indptr[m : m + 2])] for m in movies]
    previous: dict[int, int] = {}
    for row, column in sorted(zip(rows[is_pair], columns[is_pair], strict=True)):
        if movies[row] not in previous:
            shared = np.intersect1d(users[row], users[column], assume_unique=True)
            if len(shared) >= _MIN_SHARED_AUDIENCE * len(users[row]):
                previous[int(movies[row])] = int(movies[column])

    def find_first(movie: int) -> int:
        return find_first(previous[movie]) if movie in previous else movie

    return {sequel: find_first(sequel) for sequel in previous}
