"""Rows of latent factors, each solved exactly from its normal equations.

Biases are factors too: beside a column that is held at 1 on the other side. With `bayesian`, a row keeps its
uncertainty and the prior is learnt (variational Bayes), which needs no penalty to be tuned and costs little more.
"""

from dataclasses import dataclass
from functools import cache

import torch
from torch import Tensor

from raytrain.models.base import Weights
from raytrain.distributed.group import ProcessGroup
from raytrain.ops.linalg import eliminate, outer, transposed, triangle, unpack

_CACHE = (
    1 << 19
)  # Numbers, for each thread, that a block of systems may hold and stay in the processor's cache.
_GPU_BLOCK = 1 << 23
_JITTER = (
    1 + 1e-6
)  # Keeps a pivot positive in float32 when a row has millions of nearly parallel terms.


@dataclass
class Factors:
    mean: Tensor  # rows x columns
    second: Tensor  # The expected outer product of each row with itself, packed.
    centre: Tensor  # The prior's mean and precision, over the free columns.
    precision: Tensor
    ones: tuple[int, ...] = ()  # The columns that are held at 1.
    bayesian: bool = False
    relaxation: float = 1.0  # A row moves this many times the way to its solution. Below 2, the objective still falls.

    @classmethod
    def starting(
        cls,
        mean: Tensor,
        penalties: Tensor,
        ones: tuple[int, ...],
        *,
        bayesian: bool,
        relaxation: float = 1.0,
    ) -> "Factors":
        """`penalties` has an entry for every column, free or not. The blank row starts, and stays, at the prior."""
        mean[-1] = 0
        mean[:, list(ones)] = 1
        free = [column for column in range(mean.shape[1]) if column not in ones]
        return cls(
            mean,
            outer(mean),
            mean.new_zeros(len(free)),
            penalties[free].diag().to(mean),
            ones,
            bayesian,
            relaxation,
        )

    @property
    def free(self) -> list[int]:
        return [column for column in range(self.mean.shape[1]) if column not in self.ones]

    @classmethod
    def of(cls, weights: Weights, ones: tuple[int, ...]) -> "Factors":
        return cls(
            weights["mean"], weights["second"], weights["centre"], weights["precision"], ones
        )

    @classmethod
    def blank(cls, rows: int, prior: Weights, ones: tuple[int, ...]) -> "Factors":
        """New rows to be solved under a fitted prior."""
        mean = prior["centre"].new_zeros(rows, len(prior["centre"]) + len(ones))
        return cls(mean, outer(mean), prior["centre"], prior["precision"], ones)

    def weights(self, *, per_user: bool = False) -> Weights:
        rows, prior = (
            {"mean": self.mean, "second": self.second},
            {"centre": self.centre, "precision": self.precision},
        )
        return Weights(rows, prior) if per_user else Weights(shared=rows | prior)

    def take(self, weights: Weights) -> None:
        for name in ("mean", "second", "centre", "precision"):
            setattr(self, name, weights[name])

    def solve(self, start: int, gram: Tensor, rhs: Tensor, group: ProcessGroup | None = None) -> None:
        """Set the rows from `start` on. With a group, the equations are summed and each worker solves its share."""
        mean, second = self.mean[start : start + len(rhs)], self.second[start : start + len(rhs)]
        share = slice(0, len(rhs))
        if group and group.size > 1:
            gram, rhs = group.sum_each([gram, rhs])
            share = group.share(len(rhs))
            for table in (mean, second):
                table[: share.start], table[share.stop :] = 0, 0
        step = max(
            256,
            (_GPU_BLOCK if rhs.is_cuda else _CACHE * torch.get_num_threads())
            // len(self.centre) ** 2,
        )
        for first in range(share.start, share.stop, step):
            rows = slice(first, min(first + step, share.stop))
            mean[rows], second[rows] = self._solve(gram[rows], rhs[rows], mean[rows])
        if group and group.size > 1:
            mean[:], second[:] = group.sum_each([mean, second])

    def _solve(self, gram: Tensor, rhs: Tensor, before: Tensor) -> tuple[Tensor, Tensor]:
        (count, width), size = rhs.shape, len(self.centre)
        layout = _layout(width, self.ones, rhs.device)
        across = transposed(torch.cat([gram, rhs], 1))
        systems = across.index_select(0, layout.system).view(size, size + 1, count)
        for places in layout.held:
            systems[:, size] -= across.index_select(0, places)
        systems += torch.cat([self.precision, (self.precision @ self.centre)[:, None]], 1)[
            :, :, None
        ]
        systems.diagonal().mul_(_JITTER)
        eliminate(systems, invert=self.bayesian)
        mean = rhs.new_ones(width, count).index_copy_(0, layout.free, systems[:, size])
        if self.relaxation != 1:
            mean.lerp_(before.T, 1 - self.relaxation)
        rows, columns, _ = triangle(width, rhs.device)
        second = mean.index_select(0, rows).mul_(mean.index_select(0, columns))
        if self.bayesian:
            second.index_add_(
                0, layout.uncertain, systems.view(-1, count).index_select(0, layout.inverse)
            )
        return transposed(mean), transposed(second)

    def learn_prior(self, counted: Tensor, group: ProcessGroup) -> None:
        """The normal distribution that the rows marked in `counted` (0 or 1) are most likely drawn from."""
        free, sums = self.free, [counted.sum()[None], counted @ self.mean, counted @ self.second]
        count, first, second = group.sum_each([part.double() for part in sums])
        centre = first[free] / count.clamp(min=1)
        scatter = unpack(second, self.mean.shape[1])[free][:, free] - count * centre.outer(centre)
        # The prior so far counts as a few rows, which keeps the matrix invertible on any data.
        covariance = (scatter + len(free) * torch.linalg.inv(self.precision.double())) / (
            count + len(free)
        )
        self.centre, self.precision = (
            centre.to(self.mean),
            torch.linalg.inv(covariance).to(self.mean),
        )

    def penalty(self, rows: slice = slice(-1)) -> Tensor:
        """The prior's part of the objective."""
        offsets = self.mean[rows, self.free] - self.centre
        return ((offsets @ self.precision) * offsets).sum(dtype=torch.float64)


@dataclass(frozen=True)
class _Layout:
    """Where each number of a system comes from, among a row's packed Gram matrix followed by its right-hand side."""

    free: Tensor
    system: Tensor
    held: Tensor  # For each column of ones, its products with the free columns.
    uncertain: Tensor  # The packed places of the free columns' covariance, and their places in a solved system.
    inverse: Tensor


@cache
def _layout(width: int, ones: tuple[int, ...], device: torch.device) -> _Layout:
    rows, _, places = triangle(width, device)
    free = torch.tensor([column for column in range(width) if column not in ones], device=device)
    among_free = places[free][:, free]
    first, second, _ = triangle(len(free), device)
    system = torch.cat([among_free, len(rows) + free[:, None]], 1).flatten()
    return _Layout(
        free,
        system,
        places[list(ones)][:, free],
        among_free[first, second],
        first * (len(free) + 1) + second,
    )
