"""The settings of `bayes-mf`."""

from typing import Annotated

from pydantic import Field

from matinee_training.config import Settings, Tunable

_RANK_RANGE = Tunable(32, 256, log=True)


class BayesMFSettings(Settings):
    factors: Annotated[int, Field(ge=1, le=512), Tunable(8, 96, log=True)] = 32
    """The number of latent factors."""

    sweeps: Annotated[int, Field(ge=1), Tunable(6, 40, log=True)] = 16
    """The number of coordinate ascent passes over all users and movies."""

    watch_factors: Annotated[int, Field(ge=1, le=1024), _RANK_RANGE] = 96
    """The rank of the SVD of the watch matrix, from which prior means are predicted."""

    kernel_rank: Annotated[int, Field(ge=1, le=512, alias="niches"), _RANK_RANGE] = 128
    """The rank of the movie kernel with which each user's residuals are regressed."""

    kernel_weight: float | None = Field(default=None, ge=0, alias="niche_weight")
    """The weight of the kernel regression term."""

    recency_weight: float | None = Field(default=None, ge=0, alias="mood_weight")
    """The weight of the recency bias: the mean of a user's latest residuals."""

    stddev_scale: float | None = Field(default=None, gt=0)
    """The multiplier of `rating_stddev` that puts 80% of ratings within 1.28 deviations."""
