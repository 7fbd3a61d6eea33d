"""Means, spreads and small regressions over all workers' rows."""

import torch
from torch import Tensor

from raytrain.data.shard import Shard
from raytrain.distributed.group import ProcessGroup


def rating_moments(reviews: Shard, group: ProcessGroup) -> tuple[Tensor, Tensor]:
    """Return each domain's mean rating, (domains,), and the ratings' deviation from those, ().

    A domain without reviews gets the mean of all. With no reviews at all, as in a fold of tiny
    data, that is the middle of the scale.
    """
    rating = reviews.rating.double()
    powers = torch.stack([torch.ones_like(rating), rating, rating**2], 1)
    count, total, squares = group.all_reduce(reviews.by_domain.sum(powers)).T
    n_reviews = count.sum()
    overall = torch.where(n_reviews > 0, total.sum() / n_reviews, sum(reviews.info.scale) / 2)
    mean = torch.where(count > 0, total / count, overall)
    variance = (squares - mean * total).sum() / n_reviews.clamp(min=1)
    std = variance.clamp(min=0).sqrt().clamp(min=1e-3 * reviews.info.span)
    return mean.float(), std.float()


def item_counts(reviews: Shard, group: ProcessGroup) -> Tensor:
    """Return each item's number of reviews on all workers: (items,)."""
    return group.all_reduce(reviews.by_item.counts.clone())


def ridge(
    inputs: Tensor, outputs: Tensor, prior: list[float], penalty: float, group: ProcessGroup
) -> Tensor:
    """Regress `outputs` (n,) on `inputs` (n, k), with coefficients drawn towards `prior`: (k,)."""
    inputs = inputs.double()
    centre = torch.tensor(prior, dtype=torch.float64, device=inputs.device)
    gram, rhs = group.all_reduce_many([inputs.T @ inputs, inputs.T @ outputs.double()])
    identity = torch.ones_like(centre).diag()
    return torch.linalg.solve(gram + penalty * identity, rhs + penalty * centre).float()


def fit_scaler(rows: Tensor, group: ProcessGroup) -> Tensor:
    """Return each column's mean and reciprocal deviation: (n, k) -> (2, k). Constants get 0."""
    count = max(group.sum_int(len(rows), rows.device), 1)
    mean = (group.sum_rows(rows) / count).float()
    std = (group.sum_rows((rows - mean).square_()) / count).sqrt().float()
    return torch.stack([mean, torch.where(std > 1e-4, 1 / std, 0)])


def standardise(rows: Tensor, scaler: Tensor) -> Tensor:
    """Apply `fit_scaler`'s result to (..., k), and clip at five deviations."""
    mean, reciprocal_std = scaler
    return (rows - mean).mul_(reciprocal_std).clamp_(-5, 5)
