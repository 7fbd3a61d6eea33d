"""Summing gradients over workers. Those of tables by user never cross the network."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from raytrain.distributed.group import ProcessGroup
from raytrain.models.tables import named_tables, sparse_gradient


def all_reduce_gradients(
    model: nn.Module, parameters: Sequence[Tensor], group: ProcessGroup
) -> None:
    """Replace the gradient of each of the model's `parameters` with its sum over workers."""
    if group.size == 1:
        return
    by_user = {
        id(parameter)
        for _, table in named_tables(model)
        if table.side == "user"
        for parameter in table.parameters(recurse=False)
    }
    dense = []
    for parameter in parameters:
        if parameter.grad is None or id(parameter) in by_user:
            continue
        if parameter.grad.is_sparse:
            parameter.grad = _all_reduce_sparse(parameter.grad.coalesce(), group)
        else:
            dense.append((parameter, parameter.grad))
    sums = group.all_reduce_many([gradient for _, gradient in dense])
    for (parameter, _), total in zip(dense, sums, strict=True):
        parameter.grad = total


def _all_reduce_sparse(gradient: Tensor, group: ProcessGroup) -> Tensor:
    """Sum the rows that any worker has a gradient for."""
    own_rows = gradient.indices()[0]
    is_reached = torch.zeros(len(gradient), device=own_rows.device).index_fill_(0, own_rows, 1)
    rows = group.all_reduce(is_reached).nonzero()[:, 0]
    values = gradient.values().new_zeros(len(rows), *gradient.shape[1:])
    values.index_copy_(0, torch.searchsorted(rows, own_rows), gradient.values())
    return sparse_gradient(rows, group.all_reduce(values), gradient.shape)
