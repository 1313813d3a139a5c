"""Priors for a movie that is added after training, of which the ranker has seen no example."""

import torch
from torch import Tensor, nn

from matinee_export.data.counters import COUNTERS_PER_WINDOW, LIKES, WATCHES
from matinee_export.writer.model_interface import LiveInputs, MovieTable

# The regression predicts a median over a whole life. The mean is higher, and most at the launch.
_LAUNCH_FACTOR = 10
_FADING_EVENTS = 10
_MAX_PENALTY, _PENALTY_EVENTS, _PENALTY_OFFSET = 4.0, 5, 4


class AddedMoviePriors(nn.Module):
    """Two values for each added movie, both 0 for a trained one.

    A predicted share of events stands in for the movie's counters, and fades as it is watched.
    A penalty rises as the watches without a like outnumber the likes.
    """

    def __init__(self, movie_count: int) -> None:
        super().__init__()
        self.maxima = MovieTable(torch.zeros(movie_count, 2))
        weight = torch.zeros(COUNTERS_PER_WINDOW, 2)
        weight[WATCHES] = torch.tensor([-1 / _FADING_EVENTS, 1 / _PENALTY_EVENTS])
        weight[LIKES, 1] = -2 / _PENALTY_EVENTS
        self.weight, self.bias = nn.Buffer(weight), nn.Buffer(torch.tensor([0.0, -_PENALTY_OFFSET]))

    def encode_movies(self, shares: Tensor) -> dict[MovieTable, Tensor]:
        """`shares` is `[movies, 1]`. It is doubled, because the sigmoid starts at a half."""
        rows = torch.cat([2 * _LAUNCH_FACTOR * shares, torch.full_like(shares, _MAX_PENALTY)], 1)
        return {self.maxima: rows}

    def forward(self, candidates: Tensor, live: LiveInputs) -> Tensor:
        """Return the shares and penalties, `[users, candidates, 2]`, from the largest window."""
        counts = live.counters.float()[:, :, -COUNTERS_PER_WINDOW:]
        return self.maxima(candidates) * (counts @ self.weight + self.bias).sigmoid()
