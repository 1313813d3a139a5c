"""`hybrid`: an MLP over a user embedding and a movie's content features."""

from typing import Annotated

import torch
from pydantic import Field
from torch import Tensor, nn

from matinee_training.config import Tunable
from matinee_training.models.neural.base import InteractionHead, NeuralModel, NeuralSettings

_PRODUCT_UNIT_FRACTION = 0.75


class HybridSettings(NeuralSettings):
    factors: Annotated[int, Field(ge=1, le=512), Tunable(16, 128, log=True)] = 64
    """The length of a user's and a title's embedding."""

    hidden_units: Annotated[int, Field(ge=1, le=1024), Tunable(32, 256, log=True)] = 64
    """The width of the hidden layer."""


class _HybridHead(InteractionHead):
    weight_penalty = 2.0

    def __init__(self, settings: HybridSettings) -> None:
        super().__init__()
        self.embedding_width = settings.factors
        self.user_layer = nn.Linear(settings.factors, settings.hidden_units, bias=False)
        self.movie_layer = nn.Linear(settings.factors, settings.hidden_units)
        self.output = nn.Linear(settings.hidden_units, 1)
        self._initialize_product_units()

    @torch.no_grad()
    def _initialize_product_units(self) -> None:
        """Initialize groups of four units to |p + q| − |p − q|, which has the sign of pq.

        From a random initialization, the network learns only additive biases for many epochs.
        """
        group_count = min(
            self.embedding_width, int(_PRODUCT_UNIT_FRACTION * self.output.in_features / 4)
        )
        user_signs = torch.tensor([[1.0], [-1], [1], [-1]])
        movie_signs = torch.tensor([[1.0], [-1], [-1], [1]])
        selector = torch.eye(group_count, self.embedding_width)
        product_units = slice(4 * group_count)
        self.user_layer.weight[product_units] = torch.kron(selector, user_signs)
        self.movie_layer.weight[product_units] = torch.kron(selector, movie_signs)
        self.movie_layer.bias[product_units] = 0
        self.output.weight[0, product_units] = (user_signs * movie_signs)[:, 0].repeat(
            group_count
        ) / 4

    def project_users(self, embeddings: Tensor) -> Tensor:
        return self.user_layer(embeddings)

    def project_movies(self, embeddings: Tensor) -> Tensor:
        return self.movie_layer(embeddings)

    def forward(self, user_features: Tensor, movie_features: Tensor) -> Tensor:
        return self.output((user_features + movie_features).relu())

    def compute_loss(self, errors: Tensor) -> Tensor:
        return 2 * errors.abs()  # As steep as the squared error is at one standard deviation.


class Hybrid(NeuralModel):
    """rating = MLP([user embedding, title embedding, genre flags]), fitted to the absolute error.

    A title's embedding sums its words' vectors and a per-movie vector, which is 0 for an unrated
    movie. Each genre adds a vector there too, which is equivalent to the weights of a flag.
    """

    settings_type = HybridSettings

    @classmethod
    def build_head(cls, settings: HybridSettings) -> InteractionHead:
        return _HybridHead(settings)
