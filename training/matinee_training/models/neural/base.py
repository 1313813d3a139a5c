"""The base of `ncf` and `hybrid`: a network over a user and a movie embedding."""

from abc import abstractmethod
from typing import Annotated, Any, Self

import torch
from pydantic import Field
from torch import Tensor, nn

from matinee_export.writer.model_interface import (
    EncodedUsers,
    HistoryBatch,
    MovieFeatures,
    MovieTable,
    Scores,
)
from matinee_training.config import FitContext, Tunable
from matinee_training.data.dataset import Catalog, Dataset
from matinee_training.models.base import Model
from matinee_training.models.layers.embeddings import (
    MovieEmbedding,
    RegularizedEmbedding,
    compute_factor_penalty,
    gather_rows,
)
from matinee_training.models.layers.fold_in import fold_in
from matinee_training.optimization.linalg import normalize_deviations
from matinee_training.optimization.standardized_ratings import StandardizedRatings, Standardizer
from matinee_training.optimization.trainer import (
    Examples,
    RatingNetwork,
    TrainerSettings,
    train_network,
    use_seed,
)

_INIT_STDDEV = 0.05
_PRINCIPAL_COMPONENTS = 31
_PROBE_USER_COUNT = 256
_MOVIES_PER_CHUNK = 64
_FOLD_IN_PENALTY = 0.5


class NeuralSettings(TrainerSettings):
    regularization: Annotated[
        float, Field(ge=0, alias="regularisation"), Tunable(0.3, 4, log=True)
    ] = 1.5
    """Multiplies the embeddings' L2 penalty."""


class InteractionHead(nn.Module):
    """The layers above the embeddings. The part that depends on one side only is precomputed."""

    embedding_width: int
    weight_penalty: float
    output: nn.Linear

    @abstractmethod
    def project_users(self, embeddings: Tensor) -> Tensor: ...

    @abstractmethod
    def project_movies(self, embeddings: Tensor) -> Tensor: ...

    @abstractmethod
    def forward(self, user_features: Tensor, movie_features: Tensor) -> Tensor:
        """Map projected features `[..., width]`, which broadcast, to ratings `[..., 1]`."""

    def fuse_for_inference(self, standardizer: Standardizer) -> None:
        """Fuse constants into the weights, so that outputs are fractions of the rating scale."""
        self.output.weight.mul_(standardizer.stddev)
        self.output.bias.mul_(standardizer.stddev).add_(standardizer.center)

    def compute_loss(self, errors: Tensor) -> Tensor:
        return errors.square()


class _EmbeddingNetwork(RatingNetwork):
    def __init__(
        self,
        head: InteractionHead,
        ratings: StandardizedRatings,
        catalog: Catalog,
        regularization: float,
    ) -> None:
        super().__init__()

        def initialize_table(counts: Tensor) -> tuple[Tensor, Tensor]:
            initial = _INIT_STDDEV * torch.randn(len(counts), head.embedding_width)
            return initial, regularization * compute_factor_penalty(counts)

        self.head = head
        self.users = RegularizedEmbedding(*initialize_table(ratings.user_counts))
        counts = ratings.movie_counts
        self.movies = MovieEmbedding(*initialize_table(counts), catalog, counts)

    def forward(self, users: Tensor, movies: Tensor) -> Tensor:
        user_features = gather_rows(self.head.project_users(self.users()), users)
        movie_features = gather_rows(self.head.project_movies(self.movies()), movies)
        return self.head(user_features, movie_features)[:, 0]

    def compute_loss(self, errors: Tensor) -> Tensor:
        return self.head.compute_loss(errors)

    def compute_penalty(self) -> Tensor:
        layers = (layer for layer in self.head.modules() if isinstance(layer, nn.Linear))
        weights = sum(layer.weight.square().sum() for layer in layers)
        embedding_penalty = self.users.compute_penalty() + self.movies.compute_penalty()
        return embedding_penalty + self.head.weight_penalty * weights


class NeuralModel(Model):
    """A network served through a linear surrogate, which provides retrieval and fold-in.

    The surrogate describes a user by the principal components of their embedding. A movie's
    retrieval vector regresses its network scores for some probe users on their components and 1.
    A history is folded in by ridge regression of its ratings on those vectors. Trained users are
    folded in too: that predicts at least as well as their own embeddings do.
    """

    target_recall = 0.95

    mean_user: Tensor
    mean_movie: Tensor
    component_axes: Tensor
    probe_users: Tensor
    surrogate_solver: Tensor

    def __init__(
        self,
        network: _EmbeddingNetwork,
        rated: Tensor,
        standardizer: Standardizer,
        settings: NeuralSettings,
    ) -> None:
        super().__init__()
        self.settings, self.head, self._rating_stddev = settings, network.head, standardizer.stddev
        self.head.fuse_for_inference(standardizer)
        self.cold_start = network.movies.build_cold_start_projection()
        users = network.users()
        self._fit_linear_surrogate(users[rated] if rated.any() else users)
        mean_features = self.head.project_movies(network.movies.intercept[None])
        self.register_buffer("mean_movie", self._compute_retrieval_vectors(mean_features))
        chunks = map(self._compute_movie_rows, network.movies().split(_MOVIES_PER_CHUNK))
        tables = (MovieTable(torch.cat(rows)) for rows in zip(*chunks, strict=True))
        self.movie_features, self.retrieval_vectors, self.similarity_vectors = tables
        self.eval()

    @classmethod
    @abstractmethod
    def build_head(cls, settings: Any) -> InteractionHead: ...

    @classmethod
    def fit(
        cls,
        dataset: Dataset,
        settings: NeuralSettings,
        context: FitContext,
        validation: Dataset | None = None,
    ) -> Self:
        ratings, standardizer = (
            StandardizedRatings.from_dataset(dataset),
            Standardizer.from_dataset(dataset),
        )
        examples, holdout = Examples.from_ratings(ratings, standardizer, context.device), None
        if validation_ratings := StandardizedRatings.from_validation(validation):
            holdout = Examples.from_ratings(validation_ratings, standardizer, context.device)
        with use_seed(context):
            head = cls.build_head(settings)
            network = _EmbeddingNetwork(head, ratings, dataset.catalog, settings.regularization)
            network, epochs = train_network(
                network.to(context.device), examples, holdout, standardizer, settings, context
            )
        rated = ratings.user_counts[:, 0].to(context.device) > 0
        return cls(network, rated, standardizer, settings.model_copy(update={"epochs": epochs}))

    def _fit_linear_surrogate(self, users: Tensor) -> None:
        mean_user = users.mean(0)
        centered = users - mean_user
        variances, axes = torch.linalg.eigh(centered.T @ centered / len(users))
        stddevs = variances[-_PRINCIPAL_COMPONENTS:].clamp(min=1e-8).sqrt()
        axes = axes[:, -_PRINCIPAL_COMPONENTS:]
        self.register_buffer("mean_user", mean_user)
        self.register_buffer("component_axes", (axes * stddevs).T)
        probe_users = users[:: max(1, len(users) // _PROBE_USER_COUNT)][:_PROBE_USER_COUNT]
        queries = _append_intercept((probe_users - mean_user) @ (axes / stddevs))
        gram = queries.T @ queries + 1e-3 * torch.eye(queries.shape[1], device=users.device)
        self.register_buffer("probe_users", self.head.project_users(probe_users))
        self.register_buffer("surrogate_solver", torch.linalg.solve(gram, queries.T).T)

    def _compute_retrieval_vectors(self, movie_features: Tensor) -> Tensor:
        probe_scores = self.head(self.probe_users, movie_features[:, None]).flatten(1)
        return probe_scores @ self.surrogate_solver

    def _compute_movie_rows(self, embeddings: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        movie_features = self.head.project_movies(embeddings)
        vectors = self._compute_retrieval_vectors(movie_features)
        return movie_features, vectors, normalize_deviations((vectors - self.mean_movie)[:, :-1])

    def encode_movies(self, features: MovieFeatures) -> dict[MovieTable, Tensor]:
        tables = self.movie_features, self.retrieval_vectors, self.similarity_vectors
        return dict(zip(tables, self._compute_movie_rows(self.cold_start(features)), strict=True))

    def encode_users(self, history: HistoryBatch) -> EncodedUsers:
        vectors = self.retrieval_vectors(history.movies)
        design = vectors[:, :, :-1] * history.rated[:, :, None]
        penalty = _FOLD_IN_PENALTY * self._rating_stddev**2
        penalties = torch.full_like(self.component_axes[:, 0], penalty)
        components = fold_in(design, history.ratings - vectors[:, :, -1], penalties)
        embeddings = torch.addmm(self.mean_user, components, self.component_axes)
        return EncodedUsers(self.head.project_users(embeddings), _append_intercept(components))

    def score(
        self, state: Tensor, candidates: Tensor, history: HistoryBatch, now: Tensor
    ) -> Scores:
        ratings = self.head(state.unsqueeze(1), self.movie_features(candidates)).flatten(1)
        return Scores(ratings, ratings)


def _append_intercept(components: Tensor) -> Tensor:
    return torch.cat([components, torch.ones_like(components[:, :1])], 1)
