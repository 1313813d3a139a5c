"""Matrix factorization by minibatch gradient descent."""

import torch
from torch import Tensor

from matinee_training.config import FitContext
from matinee_training.data.dataset import Dataset
from matinee_training.models.layers.embeddings import (
    MovieEmbedding,
    RegularizedEmbedding,
    gather_rows,
)
from matinee_training.models.mf.objective import (
    INIT_STDDEV,
    Objective,
    Solution,
    compute_penalties,
    predict_ratings,
)
from matinee_training.optimization.trainer import (
    RatingNetwork,
    TrainerSettings,
    train_network,
    use_seed,
)


class _FactorNetwork(RatingNetwork):
    user_prior: Tensor

    def __init__(self, objective: Objective, regularization: float) -> None:
        super().__init__()
        factors, counts = objective.factors, objective.ratings.movie_counts

        def initialize_table(counts: Tensor, width: int) -> tuple[Tensor, Tensor]:
            penalties = compute_penalties(counts, factors, width, regularization)
            return INIT_STDDEV * torch.randn_like(penalties), penalties

        self.register_buffer("user_prior", objective.user_prior, persistent=False)
        user_table = initialize_table(objective.ratings.user_counts, len(objective.user_prior))
        movie_table = initialize_table(counts, objective.movie_width)
        self.users = RegularizedEmbedding(*user_table)
        self.movies = MovieEmbedding(*movie_table, objective.catalog, counts)
        with torch.no_grad():
            self.movies.intercept[:factors] = objective.user_prior[:factors]

    def forward(self, users: Tensor, movies: Tensor, *bases: Tensor) -> Tensor:
        user_rows = gather_rows(self.users() + self.user_prior, users)
        return predict_ratings(user_rows, gather_rows(self.movies(), movies), *bases)

    def compute_penalty(self) -> Tensor:
        return self.users.compute_penalty() + self.movies.compute_penalty()


def solve_with_sgd(
    objective: Objective,
    validation: Dataset | None,
    regularization: float,
    settings: TrainerSettings,
    context: FitContext,
) -> tuple[Solution, int]:
    """Return the solution and the number of epochs that it was trained for."""
    examples = objective.build_examples(objective.ratings, context.device)
    validation_examples = objective.build_validation(validation, context.device)
    with use_seed(context):
        network = _FactorNetwork(objective, regularization).to(context.device)
        network, epochs = train_network(
            network, examples, validation_examples, objective.standardizer, settings, context
        )
    users = network.users() + network.user_prior
    return Solution(users, network.movies(), network.movies.build_cold_start_projection()), epochs
