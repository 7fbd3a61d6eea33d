"""The published solver: nonlinear conjugate gradient (Polak-Ribiere), here with an exact line search."""

from collections.abc import Callable, Sequence
from functools import reduce

import numpy as np
import torch
from torch import Tensor

from raytrain.models.base import Weights
from raytrain.models.common.factors import Factors
from raytrain.models.rb_jtf.joint import Joint
from raytrain.ops.linalg import outer

Point = Sequence[Tensor]  # For users, items and aspects.


def squared_error(joint: Joint, users: Tensor, items: Tensor, aspects: Tensor) -> Tensor:
    """This worker's weighted squared error, less that of predicting zero."""
    linear, quadratic, members = (
        joint.observed.linear,
        joint.observed.quadratic,
        joint.observed.members,
    )
    model = linear.values.sample(linear.cube.fibres(items, aspects), users)
    error = -2 * (model * linear.values.stored).sum(dtype=torch.float64)
    if members is None:
        return error + (model.square() * quadratic.values.stored).sum(dtype=torch.float64)
    user, item, weights = quadratic.entries
    pairs = user(users) * item(items)
    for in_domain, of_domain in zip(weights, members.to(aspects), strict=True):
        error = error + (_gram(pairs, in_domain) * _gram(aspects, of_domain)).sum(
            dtype=torch.float64
        )
    return error


def _gram(rows: Tensor, weights: Tensor) -> Tensor:
    return (rows * weights[:, None]).T @ rows


def gradient(joint: Joint) -> list[Tensor]:
    """Of the whole objective."""
    point = [
        part.detach().requires_grad_()
        for part in (joint.users.mean, joint.items.mean, joint.aspects.mean)
    ]
    for_users, *shared = torch.autograd.grad(
        squared_error(joint, *point), point, materialize_grads=True
    )
    for_items, for_aspects = joint.group.sum_each(shared)
    for_aspects = for_aspects + torch.autograd.grad(joint.aspects.cost(point[2]), point[2])[0]
    return [_with_prior(for_users, joint.users), _with_prior(for_items, joint.items), for_aspects]


def _with_prior(gradient: Tensor, factors: Factors) -> Tensor:
    whole = torch.zeros_like(gradient)
    whole[:, factors.free] = (
        gradient[:, factors.free]
        + 2 * (factors.mean[:, factors.free] - factors.centre) @ factors.precision
    )
    return whole


def along(joint: Joint, direction: Point) -> np.ndarray:
    """The objective at `point + t * direction`, as the seven coefficients of a polynomial in t, lowest first."""
    observed, point = joint.observed, (joint.users.mean, joint.items.mean, joint.aspects.mean)
    users, items, aspects = ([start, step] for start, step in zip(point, direction, strict=True))
    linear, quadratic, cube = observed.linear, observed.quadratic, observed.linear.cube
    fibres = _product([cube.item(part) for part in items], [cube.layer(part) for part in aspects])
    model = torch.stack(_product(fibres, users, linear.values.sample)).double()
    own = torch.zeros(7, dtype=torch.float64, device=model.device)
    own[:4] -= 2 * model @ linear.values.stored.double()
    if observed.members is None:
        own += _antidiagonals((model * quadratic.values.stored) @ model.T)
    else:
        user, item, weights = quadratic.entries
        pairs = torch.cat(
            _product([user(part) for part in users], [item(part) for part in items]), 1
        )
        width = point[0].shape[1]
        for in_domain, of_domain in zip(weights, observed.members.to(pairs), strict=True):
            left = _gram(pairs, in_domain).double().view(3, width, 3, width)
            right = _gram(torch.cat(aspects, 1), of_domain).double().view(2, width, 2, width)
            both = torch.einsum("arbs,crds->abcd", left, right)
            for c, d in np.ndindex(2, 2):
                own[c + d : c + d + 5] += _antidiagonals(both[:, :, c, d])
    own[:3] += _prior_along(joint.users, direction[0])
    whole = joint.group.sum(own)
    whole[0] += joint.squares
    before, here, after = (
        joint.aspects.cost(point[2].double() + t * direction[2]) for t in (-1, 0, 1)
    )
    whole[:3] += _prior_along(joint.items, direction[1]) + torch.stack(
        [here, (after - before) / 2, (after + before) / 2 - here]
    )
    return whole.cpu().numpy()


def _product(
    left: Point, right: Point, multiply: Callable[[Tensor, Tensor], Tensor] = torch.mul
) -> list[Tensor]:
    """Of two polynomials whose coefficients are tensors."""
    return [
        reduce(
            torch.add,
            (
                multiply(a, right[power - i])
                for i, a in enumerate(left)
                if 0 <= power - i < len(right)
            ),
        )
        for power in range(len(left) + len(right) - 1)
    ]


def _antidiagonals(square: Tensor) -> Tensor:
    flipped = square.flip(1)
    return torch.stack(
        [flipped.diagonal(offset).sum() for offset in range(len(square) - 1, -len(square), -1)]
    )


def _prior_along(factors: Factors, direction: Tensor) -> Tensor:
    start, step = factors.mean[:, factors.free] - factors.centre, direction[:, factors.free]
    pairs = (start, start), (2 * start, step), (step, step)
    return torch.stack([((a @ factors.precision) * b).sum(dtype=torch.float64) for a, b in pairs])


class ConjugateGradient:
    def __init__(self, joint: Joint) -> None:
        self.joint = joint
        self.slope, self.direction = (
            [torch.zeros_like(part) for part in self._point] for _ in range(2)
        )

    @property
    def _point(self) -> list[Tensor]:
        return [self.joint.users.mean, self.joint.items.mean, self.joint.aspects.mean]

    def _dot(self, left: Point, right: Point) -> float:
        users, items, aspects = (
            (a * b).sum(dtype=torch.float64) for a, b in zip(left, right, strict=True)
        )
        return float(self.joint.group.sum(users) + items + aspects)

    def step(self) -> float:
        """Returns the objective."""
        slope, before = gradient(self.joint), self._dot(self.slope, self.slope)
        beta = (
            max(0.0, (self._dot(slope, slope) - self._dot(slope, self.slope)) / before)
            if before
            else 0.0
        )
        self.slope, self.direction = (
            slope,
            [beta * old - new for old, new in zip(self.direction, slope, strict=True)],
        )
        coefficients = along(self.joint, self.direction)
        if not np.isfinite(coefficients).all():
            return float("nan")
        objective = np.polynomial.Polynomial(coefficients)
        distance = min([0.0, *objective.deriv().roots().real], key=objective)
        for part, direction in zip(self._point, self.direction, strict=True):
            part.add_(direction, alpha=distance)
        return float(objective(distance))

    def state(self) -> Weights:
        for factors in (self.joint.users, self.joint.items):
            factors.second = outer(factors.mean)
        named = {"slope": self.slope, "direction": self.direction}
        shared = {f"{name}/{k}": parts[k] for name, parts in named.items() for k in (1, 2)}
        return Weights({f"{name}/0": parts[0] for name, parts in named.items()}, shared)

    def restore(self, state: Weights) -> None:
        self.slope, self.direction = (
            [state[f"{name}/{k}"] for k in range(3)] for name in ("slope", "direction")
        )
