"""Ridge regression on a fixed expansion of the inputs, so that summed normal equations solve it exactly.

The expansion is: the inputs; the inputs times each of three gates (the user's bias, the item's, and the share of
the user's evidence that comes from the other domain); and waves, which are cosines of random projections.
"""

import math

import torch
from torch import Tensor

from raytrain.models.base import Tensors
from raytrain.distributed.group import ProcessGroup
from raytrain.models.common.parameters import generator
from raytrain.models.common.profiles import standardise, standardiser
from raytrain.models.stack.config import StackConfig


def fit_head(
    config: StackConfig, parts: list[Tensor], gates: Tensor, target: Tensor, group: ProcessGroup, seed: int
) -> Tensors:
    """`parts` are the user's, the item's and the pair's inputs. The first two each begin with a bias."""
    inputs = torch.cat(parts, 1)
    standard, random, width = standardiser(inputs, group), generator(seed, "waves"), inputs.shape[1]
    frequency = torch.randn(width, config.waves, generator=random).to(inputs) * 0.12
    frequency[[0, parts[0].shape[1]]] *= 4
    phase = torch.rand(config.waves, generator=random).to(inputs) * 2 * math.pi
    size = (width + 1) * gates.shape[1] + config.waves
    gram = torch.zeros(size + 1, size + 1, dtype=torch.float64, device=inputs.device)
    for rows, gate, wanted in zip(*(t.split(4096) for t in (inputs, gates, target)), strict=True):
        rows = standardise(rows, standard)
        gated = torch.nn.functional.pad(rows, (0, 1), value=1)[:, :, None] * gate[:, None]
        expanded = torch.cat(
            [gated.flatten(1), torch.addmm(phase, rows, frequency).cos_() * 0.7, wanted[:, None]], 1
        )
        gram += expanded.T @ expanded
    gram = group.sum(gram)
    gram.diagonal().add_(config.penalty)
    solution = torch.linalg.solve(gram[:-1, :-1], gram[:-1, -1]).float()
    linear, amplitude = solution.split([size - config.waves, config.waves])
    linear = linear.view(width + 1, -1)
    return {
        "standard": standard,
        "matrix": torch.cat([linear[:-1], frequency], 1),
        "shift": torch.cat([linear[-1], phase]),
        "amplitude": amplitude * 0.7,
    }


def apply_head(head: Tensors, parts: list[Tensor], gates: Tensor) -> Tensor:
    """The parts may have any shapes that broadcast, since each is projected before they meet."""
    sizes = [part.shape[-1] for part in parts]
    user, item, pair = (
        standardise(part, standard) @ matrix
        for part, standard, matrix in zip(
            parts, head["standard"].split(sizes, 1), head["matrix"].split(sizes), strict=True
        )
    )
    linear, angles = pair.add_(user + head["shift"]).add_(item).tensor_split([gates.shape[-1]], -1)
    return (linear * gates).sum(-1) + angles.cos() @ head["amplitude"]
