"""Errors with 95% confidence intervals.

One user's errors go together, so the user, not the row, is the independent unit: standard errors come from each
user's summed influence on the figure (the delta method, clustered).
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.floating]
Labels = NDArray[np.integer]


@dataclass(frozen=True)
class Estimate:
    value: float
    low: float | None  # None when fewer than two users give no basis for an interval.
    high: float | None

    @property
    def interval(self) -> list[float | None]:
        return [self.low, self.high]

    @property
    def verdict(self) -> str:
        """For a difference of errors."""
        if self.low is None or self.high is None or self.low <= 0 <= self.high:
            return "within noise"
        return "better" if self.high < 0 else "worse"

    def judged(self) -> str:
        return f"{self.text('+')} {self.verdict}"

    def text(self, sign: str = "") -> str:
        bounds = "" if self.low is None else f" [{self.low:{sign}.4f}, {self.high:{sign}.4f}]"
        return f"{self.value:{sign}.4f}{bounds}"


def mean(values: Floats, users: Labels) -> Estimate:
    values = values.astype(np.float64)
    return _estimate(float(values.mean()), values - values.mean(), users)


def rmse(errors: Floats, users: Labels) -> Estimate:
    return _estimate(*_root(errors), users)


def rmse_difference(errors: Floats, others: Floats, users: Labels) -> Estimate:
    """Paired: both are errors on the same rows. Below zero, `errors` are the smaller."""
    (value, influence), (other, other_influence) = _root(errors), _root(others)
    return _estimate(value - other, influence - other_influence, users)


def _root(errors: Floats) -> tuple[float, Floats]:
    squares = np.square(errors, dtype=np.float64)
    value = float(np.sqrt(squares.mean()))
    return value, (squares - value**2) / (2 * value or 1)


def _estimate(value: float, influence: Floats, users: Labels) -> Estimate:
    from scipy.special import stdtrit

    count = int(np.count_nonzero(np.bincount(users)))
    if count < 2:
        return Estimate(value, None, None)
    variance = (
        np.square(np.bincount(users, influence)).sum() * count / (count - 1) / len(influence) ** 2
    )
    margin = float(stdtrit(count - 1, 0.975) * np.sqrt(variance))
    return Estimate(value, value - margin, value + margin)
