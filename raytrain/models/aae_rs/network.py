"""The networks and their losses, on one batch. Each loss is this worker's share of the batch's."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn.functional import linear, logsigmoid, pad

from raytrain.models.aae_rs.inputs import Reading
from raytrain.models.base import Tensors
from raytrain.models.common.parameters import layer
from raytrain.ops import Sparse

Code = Sequence[
    Tensor
]  # The units that read the rating vector; then, if there are any, those that read the profile.


def encode_ratings(weights: Tensors, side: str, sums: Tensor, reading: Reading) -> Code:
    """Equations 3 and 4. `sums` is the rating vectors times the encoder's table."""
    bias, profile_bias = weights[f"{side}.bias"].tensor_split([sums.shape[1]])
    parts = [sums + bias if reading.scale is None else torch.addcmul(bias, sums, reading.scale)]
    if reading.profile is not None:
        parts.append(torch.addmm(profile_bias, reading.profile, weights[f"{side}.profile"]))
    return [part.sigmoid_() for part in parts]


def joined(code: Code) -> Tensor:
    return code[0] if len(code) == 1 else torch.cat([*code], -1)


def encode_reviews(weights: Tensors, words: Sparse) -> Tensor:
    """Equation 1."""
    return (words @ weights["review.encoder"] + weights["review.bias"]).sigmoid_()


def review_reconstruction(weights: Tensors, words: Sparse, code: Tensor) -> Tensor:
    """Equation 2's sum, halved. A decoder's last column is its bias."""
    missed = words.sample(
        pad(-code, (0, 1), value=-1), weights["review.decoder"]
    ).sigmoid()  # 1 - sigmoid(x)
    return missed.dot(missed) / 2


def rating_reconstruction(code: Tensor, decoder_rows: Tensor, level: Tensor) -> Tensor:
    """The terms of equation 5's or 6's sum that belong to these reviews, halved."""
    error = (level - (pad(code, (0, 1), value=1) * decoder_rows).sum(1).sigmoid()) * level
    return error.dot(error) / 2


def real_term(weights: Tensors, noisy_relation: Tensor) -> Tensor:
    """Equation 7's log D(o(f * g)), for each review."""
    return logsigmoid(_discriminate(weights, noisy_relation))


def fake_term(weights: Tensors, code: Tensor) -> Tensor:
    """Equation 7's log(1 - D(h)), for each review."""
    return logsigmoid(-_discriminate(weights, code))


def _discriminate(weights: Tensors, inputs: Tensor) -> Tensor:
    return layer(weights, "discriminator.2", layer(weights, "discriminator.1", inputs).sigmoid_())[
        :, 0
    ]


def rate(weights: Tensors, relation: Tensor, centred: bool) -> Tensor:
    """Equations 11 and 12. `centred` is the same family of functions, with inputs and activations around zero."""
    first, bias = weights["head.1.weight"], weights["head.1.bias"]
    second, shift = weights["head.2.weight"][0], weights["head.2.bias"]
    if centred:  # It reads 4 * relation - 1, and tanh(x) is 2 * sigmoid(2 * x) - 1: both fold into the weights.
        first, bias, second, shift = (
            8 * first,
            2 * (bias - first.sum(1)),
            2 * second,
            shift - second.sum(),
        )
    return linear(relation, first, bias).sigmoid_() @ second + shift
