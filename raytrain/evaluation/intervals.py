"""Errors with 95% confidence intervals.

One user's errors go together, so the user, not the row, is the independent unit. Standard errors
come from each user's summed influence on the figure: the delta method, clustered.
"""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.floating]
Labels = NDArray[np.integer]

DIGITS = 4  # The decimals that are printed.


@dataclass(frozen=True)
class Estimate:
    """A figure and its 95% interval."""

    value: float
    low: float | None  # None when fewer than two users give no basis for an interval.
    high: float | None

    @property
    def interval(self) -> list[float | None]:
        """The two ends, as JSON has them."""
        return [self.low, self.high]

    @property
    def verdict(self) -> str:
        """For a difference of errors: on which side of zero the interval lies, as it is printed."""
        if self.high is not None and round(self.high, DIGITS) < 0:
            return "better"
        if self.low is not None and round(self.low, DIGITS) > 0:
            return "worse"
        return "within noise"

    def judged(self) -> str:
        """The signed figure, its interval and the verdict."""
        return f"{self.text('+')} {self.verdict}"

    def text(self, sign: str = "") -> str:
        """The figure and its interval. With `sign="+"`, every number has a sign."""
        style = f"{sign}z.{DIGITS}f"  # z: what rounds to zero has no minus sign.
        bounds = "" if self.low is None else f" [{self.low:{style}}, {self.high:{style}}]"
        return f"{self.value:{style}}{bounds}"


def mae(errors: Floats, users: Labels) -> Estimate:
    """The mean absolute error. `users` has a number for the user of each row."""
    sizes = np.abs(errors, dtype=np.float64)
    value = float(sizes.mean())
    return _not_negative(_estimate(value, sizes - value, users))


def rmse(errors: Floats, users: Labels) -> Estimate:
    """The root mean squared error. `users` has a number for the user of each row."""
    return _not_negative(_estimate(*_root(errors), users))


def rmse_difference(errors: Floats, others: Floats, users: Labels) -> Estimate:
    """Paired: both are errors on the same rows. Below zero, `errors` are the smaller."""
    value, influence = _root(errors)
    other, other_influence = _root(others)
    return _estimate(value - other, influence - other_influence, users)


def mean_share(shares: Floats) -> Estimate:
    """The mean of one figure in [0, 1] for each user, such as NDCG.

    Most users score 0, and a symmetric interval would then reach below zero, or have no width.
    This is Wilson's interval, for the number of coin tosses whose mean would vary as much.
    """
    users = len(shares)
    value = float(np.clip(shares.mean(dtype=np.float64), 0, 1))
    if users < 2:
        return Estimate(value, None, None)
    tosses = float(users)
    if shares.min() < shares.max():
        tosses *= value * (1 - value) / float(shares.var(ddof=1, dtype=np.float64))
    pull = _critical_value(users) ** 2 / tosses
    centre = (value + pull / 2) / (1 + pull)
    margin = float(np.sqrt(pull * value * (1 - value) + pull**2 / 4)) / (1 + pull)
    low = float(np.clip(centre - margin, 0, value))
    high = float(np.clip(centre + margin, value, 1))
    return Estimate(value, low, high)


def _root(errors: Floats) -> tuple[float, Floats]:
    """The RMSE, and each row's influence on it."""
    squares = np.square(errors, dtype=np.float64)
    value = float(np.sqrt(squares.mean()))
    return value, (squares - value**2) / (2 * value or 1)


def _estimate(value: float, influence: Floats, users: Labels) -> Estimate:
    count = int(np.count_nonzero(np.bincount(users)))
    if count < 2:
        return Estimate(value, None, None)
    by_user = np.bincount(users, influence)
    variance = np.square(by_user).sum() * count / (count - 1) / len(influence) ** 2
    margin = _critical_value(count) * float(np.sqrt(variance))
    return Estimate(value, value - margin, value + margin)


def _critical_value(users: int) -> float:
    """The standard errors on each side of a 95% interval, by Student's t."""
    from scipy.special import stdtrit

    return float(stdtrit(users - 1, 0.975))


def _not_negative(estimate: Estimate) -> Estimate:
    """Cut the interval at zero. The truth is never below it, so coverage stays as it is."""
    if estimate.low is None:
        return estimate
    return replace(estimate, low=max(estimate.low, 0.0))
