"""The published solver: nonlinear conjugate gradient (Polak-Ribiere), with an exact line search."""

from collections.abc import Callable, Sequence
from functools import reduce

import numpy as np
import torch
from torch import Tensor, nn

from raytrain.models.common.factors import Factors
from raytrain.models.rb_jtf.joint import JointFactorisation
from raytrain.models.tables import ItemEmbedding, UserEmbedding

Point = Sequence[Tensor]  # Tensors shaped like U, V and A, in that order.
Polynomial = Sequence[Tensor]  # Its coefficients, the constant one first.

_DEGREE = 6  # Of the objective along a line.


def current_point(joint: JointFactorisation) -> Point:
    """Return U, V and A themselves."""
    return [joint.users.mean, joint.items.mean, joint.aspects.mean]


def squared_error(joint: JointFactorisation, point: Point) -> Tensor:
    """Return this worker's weighted squared error at `point`, less that of predicting zero."""
    users, items, aspects = point
    linear = joint.observed.linear
    quadratic = joint.observed.quadratic
    layer_aspects = joint.observed.layer_aspects
    predicted = linear.values.sddmm(linear.pattern.khatri_rao(items, aspects), users)
    error = -2 * (predicted * linear.values.values_or_ones).sum(dtype=torch.float64)
    if layer_aspects is None:
        squares = predicted.square() * quadratic.values.values_or_ones
        return error + squares.sum(dtype=torch.float64)

    user, item, layer_weights = quadratic.entries
    pairs = user.gather(users) * item.gather(items)
    for weights, is_member in zip(layer_weights, layer_aspects.to(aspects), strict=True):
        error = error + (_gram(pairs, weights) * _gram(aspects, is_member)).sum(dtype=torch.float64)
    return error


def _gram(rows: Tensor, weights: Tensor) -> Tensor:
    return (rows * weights[:, None]).T @ rows


def gradient(joint: JointFactorisation) -> list[Tensor]:
    """Return the gradient of the whole objective, for U, V and A."""
    point = [part.detach().requires_grad_() for part in current_point(joint)]
    error = squared_error(joint, point)
    for_users, for_items, for_aspects = torch.autograd.grad(error, point, materialize_grads=True)
    for_items, for_aspects = joint.group.all_reduce_many([for_items, for_aspects])
    aspects = point[2]
    (of_cost,) = torch.autograd.grad(joint.aspects.cost(aspects), aspects)
    return [
        _add_prior(for_users, joint.users),
        _add_prior(for_items, joint.items),
        for_aspects + of_cost,
    ]


def _add_prior(gradient: Tensor, factors: Factors) -> Tensor:
    """Add the prior's gradient in the free columns, and zero the others."""
    free = factors.free
    of_prior = 2 * (factors.mean[:, free] - factors.prior.centre) @ factors.prior.precision
    whole = torch.zeros_like(gradient)
    whole[:, free] = gradient[:, free] + of_prior
    return whole


def objective_along(joint: JointFactorisation, direction: Point) -> np.ndarray:
    """Return the objective at `point + t * direction`, as 7 coefficients in t, lowest first."""
    user_step, item_step, aspect_step = direction
    own = _squared_error_along(joint, direction)
    own[:3] += _prior_along(joint.users, user_step)
    coefficients = joint.group.all_reduce(own)
    coefficients[0] += joint.squares

    # The aspects' cost is quadratic, so three values give its coefficients.
    aspects = joint.aspects.mean.double()
    before, here, after = (joint.aspects.cost(aspects + t * aspect_step) for t in (-1, 0, 1))
    of_aspects = torch.stack([here, (after - before) / 2, (after + before) / 2 - here])
    coefficients[:3] += _prior_along(joint.items, item_step) + of_aspects
    return coefficients.cpu().numpy()


def _squared_error_along(joint: JointFactorisation, direction: Point) -> Tensor:
    """`squared_error` as a polynomial in t. Each factor is one of degree 1."""
    users, items, aspects = zip(current_point(joint), direction, strict=True)
    linear = joint.observed.linear
    quadratic = joint.observed.quadratic
    layer_aspects = joint.observed.layer_aspects

    fibre_items = [linear.pattern.item.gather(part) for part in items]
    fibre_aspects = [linear.pattern.layer.gather(part) for part in aspects]
    fibres = _multiply(fibre_items, fibre_aspects)
    predicted = torch.stack(_multiply(fibres, users, linear.values.sddmm)).double()  # (4, entries)
    error = predicted.new_zeros(_DEGREE + 1)
    error[:4] -= 2 * predicted @ linear.values.values_or_ones.double()
    if layer_aspects is None:
        return error + _collect_powers((predicted * quadratic.values.values_or_ones) @ predicted.T)

    user, item, layer_weights = quadratic.entries
    pairs = _multiply([user.gather(part) for part in users], [item.gather(part) for part in items])
    all_pairs = torch.cat(pairs, 1)
    width = joint.users.width
    for weights, is_member in zip(layer_weights, layer_aspects.to(all_pairs), strict=True):
        pair_gram = _gram(all_pairs, weights).double().view(3, width, 3, width)
        aspect_gram = _gram(torch.cat(aspects, 1), is_member).double().view(2, width, 2, width)
        by_powers = torch.einsum("arbs,crds->abcd", pair_gram, aspect_gram)
        for c, d in np.ndindex(2, 2):
            error[c + d : c + d + 5] += _collect_powers(by_powers[:, :, c, d])
    return error


def _multiply(
    left: Polynomial, right: Polynomial, product: Callable[[Tensor, Tensor], Tensor] = torch.mul
) -> list[Tensor]:
    """Multiply two polynomials whose coefficients are tensors."""
    coefficients = []
    for power in range(len(left) + len(right) - 1):
        powers_of_left = [k for k in range(len(left)) if 0 <= power - k < len(right)]
        terms = (product(left[k], right[power - k]) for k in powers_of_left)
        coefficients.append(reduce(torch.add, terms))
    return coefficients


def _collect_powers(square: Tensor) -> Tensor:
    """Turn the coefficients of t^a * t^b, (k, k), into those of each power of t, (2 * k - 1,)."""
    flipped = square.flip(1)
    offsets = range(len(square) - 1, -len(square), -1)
    return torch.stack([flipped.diagonal(offset).sum() for offset in offsets])


def _prior_along(factors: Factors, direction: Tensor) -> Tensor:
    """Return the three coefficients of the prior's penalty."""
    start = factors.mean[:, factors.free] - factors.prior.centre
    step = direction[:, factors.free]

    def form(left: Tensor, right: Tensor) -> Tensor:
        return ((left @ factors.prior.precision) * right).sum(dtype=torch.float64)

    return torch.stack([form(start, start), form(2 * start, step), form(step, step)])


class _StoredPoint(nn.Module):
    """Tensors shaped like U, V and A, as part of a model's state."""

    def __init__(self, n_aspects: int, width: int) -> None:
        super().__init__()
        self.users = UserEmbedding(width, std=0, trainable=False)
        self.items = ItemEmbedding(width, std=0, trainable=False)
        self.aspects: Tensor = nn.Buffer(torch.zeros(n_aspects, width))

    def get(self) -> Point:
        return [self.users.weight, self.items.weight, self.aspects]

    def set(self, point: Point) -> None:
        self.users.weight, self.items.weight, self.aspects = point


class ConjugateGradient(nn.Module):
    """The solver's memory: its last gradient and direction, for factors of this size."""

    def __init__(self, n_aspects: int, width: int) -> None:
        super().__init__()
        self.last_gradient = _StoredPoint(n_aspects, width)
        self.direction = _StoredPoint(n_aspects, width)

    def forward(self, joint: JointFactorisation) -> float:
        """Move the factors to the minimum along the next direction, and return the objective."""
        new = gradient(joint)
        old = self.last_gradient.get()
        old_norm = _inner(joint, old, old)
        beta = 0.0
        if old_norm:
            beta = max(0.0, (_inner(joint, new, new) - _inner(joint, new, old)) / old_norm)
        direction = [
            beta * way - slope for way, slope in zip(self.direction.get(), new, strict=True)
        ]
        self.last_gradient.set(new)
        self.direction.set(direction)

        coefficients = objective_along(joint, direction)
        if not np.isfinite(coefficients).all():
            return float("nan")
        objective = np.polynomial.Polynomial(coefficients)
        distance = min([0.0, *objective.deriv().roots().real], key=objective)
        for factor, way in zip(current_point(joint), direction, strict=True):
            factor.add_(way, alpha=distance)
        joint.items.set_rows(joint.items.mean)  # New users are solved from the items' `second`.
        return float(objective(distance))


def _inner(joint: JointFactorisation, left: Point, right: Point) -> float:
    """Return the inner product of two points, whose users lie on all workers."""
    users, items, aspects = (
        (a * b).sum(dtype=torch.float64) for a, b in zip(left, right, strict=True)
    )
    return float(joint.group.all_reduce(users) + items + aspects)
