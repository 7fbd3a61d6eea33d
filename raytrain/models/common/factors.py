"""Rows of latent factors, each solved exactly from its normal equations.

Biases are factors too: each faces a column that is held at 1 on the other side. With `bayesian`, a
row keeps its uncertainty and the prior is learnt (variational Bayes), which needs no penalty to be
tuned and costs little more.
"""

from dataclasses import dataclass
from functools import cache

import torch
from torch import Tensor, nn

from raytrain.distributed.group import ProcessGroup
from raytrain.io.weights import Weights
from raytrain.models.seeding import keyed_uniform_init
from raytrain.models.tables import Side, Table
from raytrain.ops.keys import Keys
from raytrain.ops.linalg import gauss_jordan_, packed_outer, transposed, triangle, unpack

# The numbers that a block of systems may hold. On a CPU, for each thread, to stay in its cache.
_CPU_BLOCK = 1 << 19
_GPU_BLOCK = 1 << 23
# Keeps a pivot positive in float32 when a row has millions of nearly parallel terms.
_JITTER = 1 + 1e-6
_INITIAL_STD = 0.3


class Prior(nn.Module):
    """A normal prior over the k free columns of a row: `centre` (k,) and `precision` (k, k)."""

    def __init__(self, centre: Tensor, precision: Tensor) -> None:
        super().__init__()
        self.centre: Tensor = nn.Buffer(centre)
        self.precision: Tensor = nn.Buffer(precision)


class Factors(Table):
    """A row of factors for each user or each item.

    Args:
        side: Whose rows these are.
        penalties: The L2 penalty on each column, which is the prior's first precision: (width,).
        ones: The columns that are held at 1. The others are *free*.
        bayesian: Whether `second` includes the uncertainty of a solved row.
        relaxation: A row moves this many times the way to its solution. Below 2, the objective
            still falls.
        start: The mean of the random initial values of the last columns: (rank,). The columns
            before those are biases, which start at 0.
        stream: The stream of those random values.

    Attributes:
        mean: The factors: (rows, width).
        second: Each row's expected outer product with itself, packed: (rows, packed).
    """

    def __init__(
        self,
        side: Side,
        penalties: Tensor,
        ones: tuple[int, ...] = (),
        *,
        bayesian: bool = False,
        relaxation: float = 1.0,
        start: Tensor | None = None,
        stream: str = "factors",
    ) -> None:
        super().__init__(side)
        self.width = len(penalties)
        self.ones = ones
        self.free = [column for column in range(self.width) if column not in ones]
        self.bayesian = bayesian
        self.relaxation = relaxation
        self.start = torch.zeros(self.width) if start is None else start
        self.stream = stream
        self.prior = Prior(penalties.new_zeros(len(self.free)), penalties[self.free].diag())
        self.mean: Tensor = nn.Buffer(penalties.new_zeros(1, self.width))
        self.second: Tensor = nn.Buffer(packed_outer(self.mean))

    @classmethod
    def for_new_users(cls, rows: int, fitted: Weights, ones: tuple[int, ...]) -> "Factors":
        """Make rows that are to be solved under the prior that `export` saved in `fitted`."""
        centre = fitted["centre"]
        factors = cls("user", torch.ones(len(centre) + len(ones)), ones)
        factors.prior = Prior(centre, fitted["precision"])
        factors.set_rows(centre.new_zeros(rows, factors.width))
        return factors

    def allocate(self, keys: Keys, seed: int, name: str) -> None:
        """Draw the factors from the rows' keys. The blank row has no evidence, so it is zero."""
        rank = len(self.start)
        factors = keyed_uniform_init(keys, rank, _INITIAL_STD, seed, self.stream) + self.start
        mean = nn.functional.pad(factors, (self.width - rank, 0))
        mean[-1] = 0
        mean[:, list(self.ones)] = 1
        self.set_rows(mean)

    def set_rows(self, mean: Tensor) -> None:
        """Take these factors, (rows, width), as certain."""
        self.mean = mean
        self.second = packed_outer(mean)

    def export(self) -> Weights:
        """Return what scoring and solving new users take. The users' `second` is not among it."""
        prior = {"centre": self.prior.centre, "precision": self.prior.precision}
        if self.side == "user":
            return Weights(by_user={"mean": self.mean}, shared=prior)
        return Weights(by_item={"mean": self.mean, "second": self.second}, shared=prior)

    def solve(self, start: int, gram: Tensor, rhs: Tensor, group: ProcessGroup) -> None:
        """Set n rows, from row `start` on, to the solutions of their normal equations.

        Args:
            start: The first row.
            gram: This worker's part of the rows' Gram matrices: (n, packed).
            rhs: Its part of their right-hand sides: (n, width).
            group: The workers that hold parts. Each solves its share of the rows.
        """
        mean = self.mean[start : start + len(rhs)]
        second = self.second[start : start + len(rhs)]
        own = group.own_slice(len(rhs))
        if group.size > 1:
            gram, rhs = group.all_reduce_many([gram, rhs])
            for table in (mean, second):  # So that a sum over workers gathers the solved rows.
                table[: own.start] = 0
                table[own.stop :] = 0
        numbers = _GPU_BLOCK if rhs.is_cuda else _CPU_BLOCK * torch.get_num_threads()
        block = max(256, numbers // len(self.free) ** 2)
        for first in range(own.start, own.stop, block):
            rows = slice(first, min(first + block, own.stop))
            mean[rows], second[rows] = self._solve_block(gram[rows], rhs[rows], mean[rows])
        if group.size > 1:
            mean[:], second[:] = group.all_reduce_many([mean, second])

    def _solve_block(self, gram: Tensor, rhs: Tensor, before: Tensor) -> tuple[Tensor, Tensor]:
        """Return the rows' new `mean` and `second`. Within, the rows run along the last axis."""
        count = len(rhs)
        size = len(self.free)
        layout = _layout(self.width, self.ones, rhs.device)
        precision = self.prior.precision

        equations = transposed(torch.cat([gram, rhs], 1))
        systems = equations.index_select(0, layout.system).view(size, size + 1, count)
        for products in layout.with_ones:  # A column of ones is known, so it moves to the right.
            systems[:, size] -= equations.index_select(0, products)
        prior_rhs = precision @ self.prior.centre
        systems += torch.cat([precision, prior_rhs[:, None]], 1)[:, :, None]
        systems.diagonal().mul_(_JITTER)
        gauss_jordan_(systems, invert=self.bayesian)

        mean = rhs.new_ones(self.width, count).index_copy_(0, layout.free, systems[:, size])
        if self.relaxation != 1:
            mean.lerp_(before.T, 1 - self.relaxation)
        rows, columns, _ = triangle(self.width, rhs.device)
        second = mean.index_select(0, rows).mul_(mean.index_select(0, columns))
        if self.bayesian:
            covariance = systems.view(-1, count).index_select(0, layout.covariance_in_system)
            second.index_add_(0, layout.covariance_in_packed, covariance)
        return transposed(mean), transposed(second)

    def learn_prior(self, counted: Tensor, group: ProcessGroup) -> None:
        """Fit the prior to the rows that `counted` (rows,) marks with 1, on all of `group`."""
        free = self.free
        sums = [counted.sum()[None], counted @ self.mean, counted @ self.second]
        count, total, second = group.all_reduce_many([part.double() for part in sums])
        centre = total[free] / count.clamp(min=1)
        scatter = unpack(second, self.width)[free][:, free] - count * centre.outer(centre)
        # The prior so far counts as a few rows, which keeps the matrix invertible on any data.
        old_covariance = torch.linalg.inv(self.prior.precision.double())
        covariance = (scatter + len(free) * old_covariance) / (count + len(free))
        self.prior.centre = centre.to(self.mean)
        self.prior.precision = torch.linalg.inv(covariance).to(self.mean)

    def penalty(self) -> Tensor:
        """Return the prior's part of the objective, over all rows but the blank one."""
        offsets = self.mean[:-1, self.free] - self.prior.centre
        return ((offsets @ self.prior.precision) * offsets).sum(dtype=torch.float64)


@dataclass(frozen=True)
class _SystemLayout:
    """Indices into a row's equations: its packed Gram matrix, followed by its right-hand side."""

    free: Tensor  # The free columns.
    system: Tensor  # Each number of the free columns' system, in order.
    with_ones: Tensor  # For each column of ones, its products with the free columns.
    covariance_in_packed: Tensor  # Where the free columns' covariance goes in a packed matrix.
    covariance_in_system: Tensor  # Where it is in a solved system.


@cache
def _layout(width: int, ones: tuple[int, ...], device: torch.device) -> _SystemLayout:
    whole = triangle(width, device)
    free = torch.tensor([column for column in range(width) if column not in ones], device=device)
    gram_of_free = whole.packed_index[free][:, free]
    rhs_of_free = len(whole.rows) + free[:, None]
    rows, columns, _ = triangle(len(free), device)
    return _SystemLayout(
        free=free,
        system=torch.cat([gram_of_free, rhs_of_free], 1).flatten(),
        with_ones=whole.packed_index[list(ones)][:, free],
        covariance_in_packed=gram_of_free[rows, columns],
        covariance_in_system=rows * (len(free) + 1) + columns,
    )
