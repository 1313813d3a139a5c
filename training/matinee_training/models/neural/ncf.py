"""`ncf`: neural collaborative filtering (He et al. 2017)."""

from typing import Annotated

import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn.utils import fuse_linear_bn_eval

from matinee_training.config import Tunable
from matinee_training.models.neural.base import InteractionHead, NeuralModel, NeuralSettings
from matinee_training.optimization.standardized_ratings import Standardizer

# With the default epsilon, batch norm would undo the L2 penalty and amplify the remaining noise.
_BATCH_NORM_EPSILON = 0.1


class NCFSettings(NeuralSettings):
    factors: Annotated[int, Field(ge=1, le=512), Tunable(8, 64, log=True)] = 32
    """The length of each branch's embeddings."""

    hidden_units: Annotated[int, Field(ge=2, le=1024), Tunable(16, 128, log=True)] = 32
    """The width of the MLP's first layer; its second has half as many."""

    dropout: Annotated[float, Field(ge=0, lt=1), Tunable(0, 0.5)] = 0.1
    """The dropout probability of the MLP's last layer."""


class _NCFHead(InteractionHead):
    """Projected features are `[factors, that side's contribution to the MLP's first layer]`."""

    weight_penalty = 50.0

    def __init__(self, settings: NCFSettings) -> None:
        super().__init__()
        factors, width = settings.factors, settings.hidden_units
        self.embedding_width, self._widths = 2 * factors, [factors, width]
        self.user_layer, self.movie_layer = nn.Linear(factors, width), nn.Linear(factors, width)
        self.first_norm: nn.Module = nn.BatchNorm1d(width, _BATCH_NORM_EPSILON, momentum=1)
        self.second_layer = nn.Linear(width, width // 2)
        self.second_norm: nn.Module = nn.BatchNorm1d(width // 2, _BATCH_NORM_EPSILON, momentum=1)
        self.dropout = nn.Dropout(settings.dropout)
        self.output = nn.Linear(1 + width // 2, 1)
        with torch.no_grad():
            self.output.weight[0, 0] = 1

    def project_users(self, embeddings: Tensor) -> Tensor:
        return self._project_embeddings(embeddings, self.user_layer)

    def project_movies(self, embeddings: Tensor) -> Tensor:
        return self._project_embeddings(embeddings, self.movie_layer)

    def _project_embeddings(self, embeddings: Tensor, layer: nn.Linear) -> Tensor:
        factors, mlp_inputs = embeddings.split(self._widths[0], 1)
        return torch.cat([factors, layer(mlp_inputs)], 1)

    def forward(self, user_features: Tensor, movie_features: Tensor) -> Tensor:
        user_factors, user_hidden = user_features.split(self._widths, -1)
        movie_factors, movie_hidden = movie_features.split(self._widths, -1)
        hidden = self.first_norm(user_hidden + movie_hidden).relu()
        hidden = self.dropout(self.second_norm(self.second_layer(hidden)).relu())
        dot_product = (user_factors * movie_factors).sum(-1, keepdim=True)
        return self.output(torch.cat([dot_product, hidden], -1))

    def fuse_for_inference(self, standardizer: Standardizer) -> None:
        super().fuse_for_inference(standardizer)
        first, second = self.first_norm, self.second_norm
        assert isinstance(first, nn.BatchNorm1d)
        assert isinstance(second, nn.BatchNorm1d)
        # The two sides are added, so only one of them takes the batch norm's shift.
        shift = first(torch.zeros_like(first.weight)[None])[0]
        self.user_layer = fuse_linear_bn_eval(self.user_layer, first)
        self.movie_layer = fuse_linear_bn_eval(self.movie_layer, first)
        self.movie_layer.bias.sub_(shift)
        self.second_layer = fuse_linear_bn_eval(self.second_layer, second)
        self.first_norm = self.second_norm = nn.Identity()


class NCF(NeuralModel):
    """rating = a linear layer over [p·q, MLP([p', q'])], with two embeddings on each side."""

    settings_type = NCFSettings

    @classmethod
    def build_head(cls, settings: NCFSettings) -> InteractionHead:
        return _NCFHead(settings)
