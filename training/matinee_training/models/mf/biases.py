"""Time-dependent user and movie biases, after Koren (2009).

A bias is the dot product of learned coefficients (`effects`) with basis functions of the rating's
time. The first basis function is 1, for the static bias; the others are 0 for an unknown time.
"""

from dataclasses import dataclass
from math import tau

import torch
from torch import Tensor

_SECONDS_PER_DAY = 86_400.0
_SECONDS_PER_YEAR = 365.2425 * _SECONDS_PER_DAY
_DRIFT_SEGMENTS = 4
_HARMONICS = 2
_TIME_BASIS_SCALE = 0.3  # Below 1, so that time effects are regularized more than static biases.


@dataclass(frozen=True)
class BiasTerms:
    """The enabled bias terms. Drift is 0 at the latest rating, so the static bias is current."""

    static: bool = True
    drift: tuple[float, float] | None = None  # The first and last time of the training data.
    seasonality: bool = False

    @property
    def user_width(self) -> int:
        return self.static + bool(self.drift)

    @property
    def movie_width(self) -> int:
        return self.static + _DRIFT_SEGMENTS * bool(self.drift) + 2 * _HARMONICS * self.seasonality

    def compute_user_basis(self, times: Tensor, latest_times: Tensor) -> Tensor:
        """Return `[..., user_width]`: 1, and the log of the days before `latest_times`."""
        basis = self._build_static_basis(times)
        if self.drift:
            days = ((latest_times - times) / _SECONDS_PER_DAY).float().relu()
            basis.append(((1 + days).log() / 4 * (times > 0))[..., None])
        return torch.cat(basis, -1)

    def compute_movie_basis(self, times: Tensor) -> Tensor:
        """Return `[..., movie_width]`: 1, a ramp per drift segment, and annual harmonics."""
        basis = self._build_static_basis(times)
        scale = _TIME_BASIS_SCALE * (times > 0)[..., None]
        if self.drift:
            first, last = self.drift
            age = ((last - times) * (_DRIFT_SEGMENTS / max(last - first, _SECONDS_PER_DAY))).float()
            ramps = age[..., None] - torch.arange(_DRIFT_SEGMENTS, device=times.device)
            basis.append(ramps.clamp(0, 1) * scale)
        if self.seasonality:
            angles = (times / _SECONDS_PER_YEAR).float()[..., None] * (
                tau * torch.arange(1, _HARMONICS + 1, device=times.device)
            )
            basis.append(torch.cat([angles.sin(), angles.cos()], -1) * scale)
        return torch.cat(basis, -1)

    def _build_static_basis(self, times: Tensor) -> list[Tensor]:
        ones = torch.ones_like(times, dtype=torch.float32)[..., None]
        return [ones if self.static else ones[..., :0]]
