"""One joint CP factorisation, and its block solver: exact least squares for U, then V, then A."""

from dataclasses import dataclass

import torch
from torch import Tensor

from raytrain.models.base import Weights
from raytrain.models.common.factors import Factors
from raytrain.distributed.group import ProcessGroup
from raytrain.models.rb_jtf.tensors import Observed
from raytrain.ops.linalg import outer, unpack


@dataclass
class Aspects:
    """The aspect factors, under `penalty * |A - centre|^2 + trace(A.T @ laplacian @ A)`; the second is the pull."""

    mean: Tensor
    centre: Tensor
    penalty: Tensor
    laplacian: Tensor | None

    def cost(self, mean: Tensor) -> Tensor:
        cost = (self.penalty * (mean - self.centre).square()).sum(dtype=torch.float64)
        return (
            cost
            if self.laplacian is None
            else cost + (mean * (self.laplacian.to(mean) @ mean)).sum(dtype=torch.float64)
        )

    def solve(self, gram: Tensor, rhs: Tensor, relaxation: float) -> None:
        count, width = rhs.shape
        identity = torch.eye(width, dtype=rhs.dtype, device=rhs.device)
        gram, rhs = gram + self.penalty.diag_embed(), rhs + self.penalty * self.centre
        if self.laplacian is None:
            solution = torch.linalg.solve_ex(gram, rhs).result
        else:  # The pull couples the aspects of both domains into one small system.
            system = torch.kron(self.laplacian.to(rhs), identity)
            system.view(count, width, count, width).diagonal(0, 0, 2).add_(gram.permute(1, 2, 0))
            solution = torch.cholesky_solve(
                rhs.view(-1, 1), torch.linalg.cholesky_ex(system).L
            ).view(count, width)
        self.mean = torch.lerp(self.mean, solution.to(self.mean), relaxation)


def solve_users(
    observed: Observed, users: Factors, items: Factors, aspects: Tensor, noise: Tensor
) -> None:
    linear, quadratic = observed.linear, observed.quadratic
    gram = quadratic.cube.for_users(
        quadratic.values, items.second, _layer_seconds(observed, aspects) / noise
    )
    users.solve(0, gram, linear.cube.for_users(linear.values, items.mean, aspects / noise))


def _layer_seconds(observed: Observed, aspects: Tensor) -> Tensor:
    return (
        outer(aspects)
        if observed.members is None
        else observed.members.to(aspects) @ outer(aspects)
    )


class Joint:
    def __init__(
        self, observed: Observed, users: Factors, items: Factors, aspects: Aspects, group: ProcessGroup
    ) -> None:
        self.observed, self.users, self.items, self.aspects, self.group = (
            observed,
            users,
            items,
            aspects,
            group,
        )
        self.squares, self.weight = group.sum(torch.stack([observed.squares, observed.weight]))
        self.noise = users.mean.new_ones(())
        cube = observed.quadratic.cube
        self.seen_users = (cube.matrix.T.pattern.offsets.diff() > 0).to(users.mean)
        self.seen_items = (group.sum(cube.item.counts.clone()) > 0).to(users.mean)

    def stream_to(self, device: torch.device) -> None:
        """Everything moves but what was observed."""
        for owner in (self, self.users, self.items, self.aspects):
            vars(owner).update(
                {name: t.to(device) for name, t in vars(owner).items() if isinstance(t, Tensor)}
            )

    def sweep(self) -> Tensor:
        """Returns the squared error."""
        solve_users(self.observed, self.users, self.items, self.aspects.mean, self.noise)
        gram, rhs = self.group.sum_each(self._solve_items())
        gram, noise = unpack(gram, rhs.shape[1]), self.noise.double()
        self.aspects.solve(gram / noise, rhs / noise, self.users.relaxation)
        aspects = self.aspects.mean.double()
        error = self.squares + (aspects * ((gram @ aspects[:, :, None])[:, :, 0] - 2 * rhs)).sum()
        if self.users.bayesian:
            self.noise = (error / self.weight.clamp(min=1e-9)).clamp(min=1e-3).to(self.noise)
            self.users.learn_prior(self.seen_users, self.group)
            self.items.learn_prior(self.seen_items, ProcessGroup())
        return error

    def _solve_items(self) -> list[Tensor]:
        """Returns this worker's normal equations for the aspects, which come from the same sums over fibres."""
        observed, users, items = self.observed, self.users, self.items
        linear, quadratic = observed.linear, observed.quadratic
        seconds, means = (
            _layer_seconds(observed, self.aspects.mean) / self.noise,
            self.aspects.mean / self.noise,
        )
        gram, rhs = (
            torch.zeros_like(seconds, dtype=torch.float64),
            torch.zeros_like(means, dtype=torch.float64),
        )
        for for_gram, weights, for_rhs, values in zip(
            quadratic.cube.blocks, quadratic.blocks, linear.cube.blocks, linear.blocks, strict=True
        ):
            fibre_gram, fibre_rhs, rows = (
                weights @ users.second,
                values @ users.mean,
                for_gram.items,
            )
            item_gram = for_gram.item.sum(for_gram.layer(seconds).mul_(fibre_gram))
            items.solve(
                rows.start,
                item_gram,
                for_rhs.item.sum(for_rhs.layer(means).mul_(fibre_rhs)),
                self.group,
            )
            gram += for_gram.layer.sum(fibre_gram.mul_(for_gram.item(items.second[rows])))
            rhs += for_rhs.layer.sum(fibre_rhs.mul_(for_rhs.item(items.mean[rows])))
        return [gram if observed.members is None else observed.members.to(gram).T @ gram, rhs]

    def penalties(self) -> Tensor:
        return (
            self.group.sum(self.users.penalty())
            + self.items.penalty()
            + self.aspects.cost(self.aspects.mean)
        )

    def state(self) -> Weights:
        sides = self.users.weights(per_user=True).under("user") | self.items.weights().under("item")
        return sides | Weights(shared={"aspects": self.aspects.mean, "noise": self.noise})

    def restore(self, state: Weights) -> None:
        self.users.take(state.part("user"))
        self.items.take(state.part("item"))
        self.aspects.mean, self.noise = state["aspects"], state["noise"]
