"""`popular`: the non-personalized baseline, which ranks the most widely liked movies first."""

import torch
from torch import Tensor, nn

from matinee_export.writer.model_interface import (
    EncodedUsers,
    HistoryBatch,
    MovieFeatures,
    MovieTable,
    Scores,
)
from matinee_training.config import FitContext, Settings
from matinee_training.data.dataset import Dataset
from matinee_training.models.base import NonIterativeModel
from matinee_training.models.layers.cooccurrence import compute_cooccurrence_vectors
from matinee_training.models.layers.side_features import build_content_vectors
from matinee_training.optimization.linalg import normalize_rows

_COOCCURRENCE_WEIGHT = 0.2  # Small, so that it orders movies whose genres and tags match equally.


class Popular(NonIterativeModel):
    """Scores a movie by the fraction of users who liked it. Predicts no rating.

    Movie similarity comes from shared genres and tags, and then from co-occurrence, which alone
    decides for a movie that has neither.
    """

    settings_type = Settings
    needs_ratings = False
    is_baseline = True
    personalized = False

    def __init__(self, dataset: Dataset, settings: Settings, context: FitContext) -> None:
        super().__init__()
        self.settings = settings
        self.content_projection, vectors = build_content_vectors(dataset.catalog, context.seed)
        self.retrieval_vectors = MovieTable(torch.from_numpy(dataset.popularity)[:, None])
        cooccurrence = _COOCCURRENCE_WEIGHT * compute_cooccurrence_vectors(dataset)
        self._cooccurrence_width = cooccurrence.shape[1]
        self.similarity_vectors = MovieTable(normalize_rows(torch.cat([vectors, cooccurrence], 1)))

    def encode_movies(self, features: MovieFeatures) -> dict[MovieTable, Tensor]:
        vectors = normalize_rows(self.content_projection(features))
        return {
            self.retrieval_vectors: torch.zeros_like(features.years)[:, None],
            self.similarity_vectors: nn.functional.pad(vectors, (0, self._cooccurrence_width)),
        }

    def encode_users(self, history: HistoryBatch) -> EncodedUsers:
        ones = torch.ones_like(history.watched[:, :1])
        return EncodedUsers(state=ones, query=ones)

    def score(
        self, state: Tensor, candidates: Tensor, history: HistoryBatch, now: Tensor
    ) -> Scores:
        return Scores(self.retrieval_vectors(candidates)[:, :, 0])
