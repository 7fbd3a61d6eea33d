"""Ridge regression on a fixed expansion of the inputs, which summed normal equations solve exactly.

The expansion has two parts. One is the inputs and a constant, times each of a few *gates*. The
other is random Fourier features (*waves*): cosines of random projections of the inputs.
"""

import math

import torch
from torch import Tensor
from torch.nn.functional import pad

from raytrain.distributed.group import ProcessGroup
from raytrain.io.weights import Tensors, Weights
from raytrain.models.common.statistics import fit_scaler, standardise
from raytrain.models.seeding import generator
from raytrain.models.stack.config import StackConfig

_FREQUENCY_STD = 0.12
_BIAS_FREQUENCY_GAIN = 4  # The waves vary fastest along the two biases.
_WAVE_HEIGHT = 0.7
_BIAS_GATE_GAIN = 1.5
_BLOCK = 4096


def _gates(user: Tensor, item: Tensor) -> Tensor:
    """Return (..., 4): 1, the two biases, and the other domain's share of the user's evidence."""
    user_bias = user[..., 0]
    item_bias = item[..., 0]
    gates = torch.broadcast_tensors(
        torch.ones_like(user_bias),
        user_bias * _BIAS_GATE_GAIN,
        item_bias * _BIAS_GATE_GAIN,
        user[..., -1],
    )
    return torch.stack(gates, -1)


def fit_head(
    config: StackConfig,
    features: tuple[Tensor, Tensor, Tensor],
    target: Tensor,
    group: ProcessGroup,
    seed: int,
) -> Tensors:
    """Regress `target` (n,) on the user's, the item's and the pair's `features`, each (n, k).

    The user's and the item's features each begin with their bias.
    """
    user, item, _ = features
    inputs = torch.cat(features, 1)
    gates = _gates(user, item)
    width = inputs.shape[1]
    scaler = fit_scaler(inputs, group)

    random = generator(seed, "waves")
    frequency = torch.randn(width, config.waves, generator=random).to(inputs) * _FREQUENCY_STD
    frequency[[0, user.shape[1]]] *= _BIAS_FREQUENCY_GAIN
    phase = torch.rand(config.waves, generator=random).to(inputs) * 2 * math.pi

    # The Gram matrix of the expansion, with the target as one more column.
    n_gated = (width + 1) * gates.shape[1]
    size = n_gated + config.waves + 1
    gram = torch.zeros(size, size, dtype=torch.float64, device=inputs.device)
    for start in range(0, len(inputs), _BLOCK):
        rows = slice(start, start + _BLOCK)
        scaled = standardise(inputs[rows], scaler)
        gated = pad(scaled, (0, 1), value=1)[:, :, None] * gates[rows, None]
        waves = torch.addmm(phase, scaled, frequency).cos_() * _WAVE_HEIGHT
        expanded = torch.cat([gated.flatten(1), waves, target[rows, None]], 1)
        gram += expanded.T @ expanded
    gram = group.all_reduce(gram)
    gram.diagonal().add_(config.penalty)

    solution = torch.linalg.solve(gram[:-1, :-1], gram[:-1, -1]).float()
    gated_weights = solution[:n_gated].view(width + 1, -1)
    return {
        "standard": scaler,
        "matrix": torch.cat([gated_weights[:-1], frequency], 1),
        "shift": torch.cat([gated_weights[-1], phase]),
        "amplitude": solution[n_gated:] * _WAVE_HEIGHT,
    }


def apply_head(head: Weights, features: tuple[Tensor, Tensor, Tensor]) -> Tensor:
    """Predict from `fit_head`'s result.

    The three parts may have any shapes that broadcast, since each is projected before they meet.
    """
    widths = [part.shape[-1] for part in features]
    parts = zip(
        features, head["standard"].split(widths, 1), head["matrix"].split(widths), strict=True
    )
    user, item, pair = (standardise(part, scaler) @ matrix for part, scaler, matrix in parts)
    projected = pair.add_(user + head["shift"]).add_(item)

    gates = _gates(features[0], features[1])
    gated, angles = projected.tensor_split([gates.shape[-1]], -1)
    return (gated * gates).sum(-1) + angles.cos() @ head["amplitude"]
