"""The settings of `two-stage`, which include those of its rating model."""

from collections.abc import Collection
from typing import Annotated, Any, Literal, Self

from pydantic import Field, SerializeAsAny, ValidationInfo, field_validator

from matinee_training.config import Settings, Tunable
from matinee_training.data.dataset import Dataset
from matinee_training.models.registry import get_model_class

_DISLIKE_PENALTY_WITH_TIMES, _DISLIKE_PENALTY_WITHOUT_TIMES = 2.0, 0.25
_MIN_FACTORS, _MAX_FACTORS = 64, 128
_MOVIES_PER_FACTOR = 50
_INNER_LIMITS = {"factors": 12, "sweeps": 6, "watch_factors": 32, "kernel_rank": 32}


class TwoStageSettings(Settings):
    rating_model: Literal["bayes-mf", "biased-mf", "mf", "ncf", "hybrid"] = "bayes-mf"
    """The model that predicts ratings."""

    rating: SerializeAsAny[Settings] = Field(default={}, validate_default=True)
    """The settings of the rating model, such as `rating.factors`."""

    dislike_penalty: float | None = Field(default=None, ge=0, le=100, alias="caution")
    """The weight of log P(like) in the score. Higher values recommend fewer disliked movies."""

    factors: Annotated[int | None, Field(ge=1, le=512), Tunable(32, 192, log=True)] = None
    """The rank of the preference embeddings."""

    ridge: Annotated[float, Field(gt=0), Tunable(0.25, 4, log=True)] = 1.0
    """A multiplier of the L2 penalties of low-rank and of sparse EASE."""

    damping: Annotated[float, Field(ge=0, le=1), Tunable(0.2, 0.6)] = 0.4
    """Popularity damping: EASE scales a movie by its watch count to the power −damping."""

    candidates: Annotated[int, Field(ge=10, le=1000)] = 25
    """The number of movies that embedding retrieval finds for the ranker."""

    horizon: Annotated[int | None, Field(ge=1, le=1000)] = None
    """How many of a user's next events the ranker aims at. Unset: all, the nearest most."""

    hidden_units: Annotated[int, Field(ge=1, le=512), Tunable(16, 64, log=True)] = 32
    """The width of the ranker's hidden layer."""

    epochs: Annotated[int, Field(ge=0), Tunable(4, 32, log=True)] = 6
    """The number of passes over the ranker's training examples."""

    @property
    def selected_fields(self) -> Collection[str]:
        penalties = _DISLIKE_PENALTY_WITH_TIMES, _DISLIKE_PENALTY_WITHOUT_TIMES
        defaults = {"dislike_penalty": penalties, "factors": range(_MIN_FACTORS, _MAX_FACTORS + 1)}
        return [name for name, values in defaults.items() if getattr(self, name) in values]

    def resolve_defaults(self, data: Dataset) -> Self:
        """Return a copy in which each setting that is None has its data-dependent default."""
        penalty, factors = _DISLIKE_PENALTY_WITH_TIMES, _MIN_FACTORS
        if not data.has_times:  # Fewer signals leave latency to spare for longer vectors.
            factors = int((data.watch_counts > 0).sum()) // _MOVIES_PER_FACTOR
            factors = min(max(factors, _MIN_FACTORS), _MAX_FACTORS)
            penalty = _DISLIKE_PENALTY_WITHOUT_TIMES
        defaults = {"dislike_penalty": penalty, "factors": factors}
        unset = {name: value for name, value in defaults.items() if getattr(self, name) is None}
        return self.model_copy(update=unset)

    def limit_rating_model(self) -> Self:
        """Return the settings of an inner fit, whose predicted ratings are only a feature."""
        if self.rating_model != "bayes-mf":
            return self
        limits = {name: min(getattr(self.rating, name), v) for name, v in _INNER_LIMITS.items()}
        return self.model_copy(update={"rating": self.rating.model_copy(update=limits)})

    @field_validator("rating", mode="before")
    @classmethod
    def _parse_rating_settings(cls, value: Any, info: ValidationInfo) -> Settings:
        if "rating_model" not in info.data:  # It failed validation: report only that error.
            return Settings()
        return get_model_class(info.data["rating_model"]).settings_type.model_validate(value)
