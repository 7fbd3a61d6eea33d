"""One joint CP factorisation, and its block solver: exact least squares for U, then V, then A."""

import torch
from torch import Tensor, nn

from raytrain.distributed.group import ProcessGroup
from raytrain.io.weights import Weights
from raytrain.models.common.factors import Factors
from raytrain.models.rb_jtf.tensors import Observations
from raytrain.ops.linalg import packed_outer, unpack


class AspectFactors(nn.Module):
    """A, under `penalty * |A - centre|^2 + trace(A.T @ laplacian @ A)`. The second is the pull.

    `mean`, `centre` and `penalty` have the shape (aspects, width), and `laplacian` is square.
    """

    def __init__(
        self, mean: Tensor, centre: Tensor, penalty: Tensor, laplacian: Tensor | None
    ) -> None:
        super().__init__()
        self.mean: Tensor = nn.Buffer(mean)
        self.centre: Tensor = nn.Buffer(centre, persistent=False)
        self.penalty: Tensor = nn.Buffer(penalty, persistent=False)
        self.laplacian: Tensor | None
        self.register_buffer("laplacian", laplacian, persistent=False)

    def cost(self, mean: Tensor) -> Tensor:
        """Return the penalty and the pull, if the factors were `mean`."""
        cost = (self.penalty * (mean - self.centre).square()).sum(dtype=torch.float64)
        if self.laplacian is None:
            return cost
        return cost + (mean * (self.laplacian.to(mean) @ mean)).sum(dtype=torch.float64)

    def solve(self, gram: Tensor, rhs: Tensor, relaxation: float) -> None:
        """Solve the normal equations, of shapes (aspects, width, width) and (aspects, width)."""
        count, width = rhs.shape
        gram = gram + self.penalty.diag_embed()
        rhs = rhs + self.penalty * self.centre
        if self.laplacian is None:
            solution = torch.linalg.solve_ex(gram, rhs).result
        else:  # The pull couples the aspects of both domains into one small system.
            identity = torch.eye(width, dtype=rhs.dtype, device=rhs.device)
            system = torch.kron(self.laplacian.to(rhs), identity)
            diagonal_blocks = system.view(count, width, count, width).diagonal(0, 0, 2)
            diagonal_blocks.add_(gram.permute(1, 2, 0))
            cholesky = torch.linalg.cholesky_ex(system).L
            solution = torch.cholesky_solve(rhs.view(-1, 1), cholesky).view(count, width)
        self.mean = torch.lerp(self.mean, solution.to(self.mean), relaxation)


def solve_users(
    observed: Observations,
    users: Factors,
    item_mean: Tensor,
    item_second: Tensor,
    aspects: Tensor,
    noise: Tensor,
) -> None:
    """Solve every user's row, given the items' `mean` and `second` and the aspects' factors."""
    linear = observed.linear
    quadratic = observed.quadratic
    layer_second = _layer_second(observed, aspects) / noise
    gram = quadratic.pattern.user_mttkrp(quadratic.values, item_second, layer_second)
    rhs = linear.pattern.user_mttkrp(linear.values, item_mean, aspects / noise)
    users.solve(0, gram, rhs, ProcessGroup())


def _layer_second(observed: Observations, aspects: Tensor) -> Tensor:
    """Return the packed Gram matrix of the aspects that each layer of `quadratic` stands for."""
    if observed.layer_aspects is None:
        return packed_outer(aspects)
    return observed.layer_aspects.to(aspects) @ packed_outer(aspects)


class JointFactorisation(nn.Module):
    """The factors U, V and A of one tensor, X or C, of both domains.

    Attributes:
        noise: The variance of an entry of weight 1. It stays at 1 unless the priors are learnt.
        squares: `observed.squares`, over all workers.
        total_weight: `observed.total_weight`, likewise.
    """

    def __init__(self, users: Factors, items: Factors) -> None:
        super().__init__()
        self.users = users
        self.items = items
        self.noise: Tensor = nn.Buffer(users.mean.new_ones(()))

    def setup(self, observed: Observations, aspects: AspectFactors, group: ProcessGroup) -> None:
        """Take this worker's entries, which stay on the host if the factors move to a GPU."""
        self.observed = observed
        self.aspects = aspects
        self.group = group
        totals = group.all_reduce(torch.stack([observed.squares, observed.total_weight]))
        pattern = observed.quadratic.pattern
        has_user = pattern.matrix.T.pattern.row_lengths > 0
        has_item = group.all_reduce(pattern.item.counts.clone()) > 0
        self.squares: Tensor = nn.Buffer(totals[0], persistent=False)
        self.total_weight: Tensor = nn.Buffer(totals[1].clamp(min=1e-9), persistent=False)
        self.seen_users: Tensor = nn.Buffer(has_user.to(self.noise), persistent=False)
        self.seen_items: Tensor = nn.Buffer(has_item.to(self.noise), persistent=False)

    def sweep(self) -> Tensor:
        """Solve U, V and A in turn, and then the priors. Return the weighted squared error."""
        users = self.users
        items = self.items
        solve_users(self.observed, users, items.mean, items.second, self.aspects.mean, self.noise)
        gram, rhs = self.group.all_reduce_many(self._solve_items())
        gram = unpack(gram, users.width)
        noise = self.noise.double()
        self.aspects.solve(gram / noise, rhs / noise, users.relaxation)

        aspects = self.aspects.mean.double()
        fitted = (gram @ aspects[:, :, None])[:, :, 0]
        error = self.squares + (aspects * (fitted - 2 * rhs)).sum()
        if users.bayesian:
            self.noise = (error / self.total_weight).clamp(min=1e-3).to(self.noise)
            users.learn_prior(self.seen_users, self.group)
            items.learn_prior(self.seen_items, ProcessGroup())
        return error

    def _solve_items(self) -> list[Tensor]:
        """Solve V, a block of items at a time.

        Returns this worker's part of the aspects' normal equations, which come from the same sums
        over fibres: the packed Gram matrices and the right-hand sides.
        """
        observed = self.observed
        users = self.users
        items = self.items
        layer_second = _layer_second(observed, self.aspects.mean) / self.noise
        layer_mean = self.aspects.mean / self.noise
        layer_gram = torch.zeros_like(layer_second, dtype=torch.float64)
        layer_rhs = torch.zeros_like(layer_mean, dtype=torch.float64)

        for number, gram_block in enumerate(observed.quadratic.pattern.blocks):
            rhs_block = observed.linear.pattern.blocks[number]
            rows = gram_block.items
            fibre_gram = observed.quadratic.blocks[number] @ users.second
            fibre_rhs = observed.linear.blocks[number] @ users.mean

            item_gram = gram_block.item.sum(gram_block.layer.gather(layer_second).mul_(fibre_gram))
            item_rhs = rhs_block.item.sum(rhs_block.layer.gather(layer_mean).mul_(fibre_rhs))
            items.solve(rows.start, item_gram, item_rhs, self.group)

            fibre_gram.mul_(gram_block.item.gather(items.second[rows]))
            fibre_rhs.mul_(rhs_block.item.gather(items.mean[rows]))
            layer_gram += gram_block.layer.sum(fibre_gram)
            layer_rhs += rhs_block.layer.sum(fibre_rhs)

        if observed.layer_aspects is not None:
            layer_gram = observed.layer_aspects.to(layer_gram).T @ layer_gram
        return [layer_gram, layer_rhs]

    def penalties(self) -> Tensor:
        """Return the objective less the squared error."""
        of_users = self.group.all_reduce(self.users.penalty())
        return of_users + self.items.penalty() + self.aspects.cost(self.aspects.mean)

    def export(self) -> Weights:
        """Return the three factors, and what it takes to solve new users."""
        sides = self.users.export().with_prefix("user") | self.items.export().with_prefix("item")
        return sides | Weights(shared={"aspects": self.aspects.mean, "noise": self.noise})
