"""Rating scales.

Inside Matinee a rating is a *fraction*: 0 at the bottom of its scale and 1 at the top. Models,
histories and the store all hold fractions, so a rating keeps its meaning on any scale.
"""

from dataclasses import dataclass

from matinee_export.data.arrays import Array

# The epsilon makes each threshold inclusive despite float32 rounding, as for 4 on a 1-5 scale.
MIN_LIKED_FRACTION = 0.75 - 1e-4
MAX_DISLIKED_FRACTION = 0.6 + 1e-4
THUMB_UP = 0.9
THUMB_DOWN = 0.2


@dataclass(frozen=True)
class RatingScale:
    """The lowest and the highest rating that a user can give; `low` is less than `high`."""

    low: float
    high: float

    @property
    def span(self) -> float:
        return self.high - self.low

    def to_fraction[Values: (float, Array)](self, rating: Values) -> Values:
        return (rating - self.low) / self.span

    def to_rating[Values: (float, Array)](self, fraction: Values) -> Values:
        return self.low + fraction * self.span

    def __contains__(self, rating: float) -> bool:
        return self.low <= rating <= self.high

    def __str__(self) -> str:
        return f"{self.low:g} to {self.high:g}"


# The scale of stored ratings if the training file has only implicit feedback, and so no scale.
DEFAULT_SCALE = RatingScale(1, 5)
