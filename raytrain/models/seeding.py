"""Random numbers that are the same on every worker, and for any number of workers."""

import math
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch
from torch import Tensor, nn

from raytrain.ops.keys import Keys, mix, stream_seed, uniform

_ROWS_AT_ONCE = 4096


def generator(seed: int, stream: str) -> torch.Generator:
    """Return a CPU generator for the named stream of this seed."""
    return torch.Generator().manual_seed(stream_seed(seed, stream))


@contextmanager
def seeded(seed: int, stream: str, device: torch.device | None = None) -> Iterator[None]:
    """Seed torch's global generators of the CPU and of `device`, and restore them afterwards."""
    on_gpu = device is not None and device.type == "cuda" and torch.cuda.is_initialized()
    with torch.random.fork_rng(devices=[device] if on_gpu else []):
        torch.default_generator.manual_seed(stream_seed(seed, stream))
        if on_gpu:
            torch.cuda.manual_seed(stream_seed(seed, stream))
        yield


def keyed_uniform_init(keys: Keys, width: int, std: float, seed: int, stream: str) -> Tensor:
    """Return (len(keys), width) centred uniform numbers. Each row depends on its key alone."""
    columns = np.arange(width, dtype=np.uint64)
    blocks = [
        uniform(mix(block[:, None], columns), seed, stream).astype(np.float32)
        for block in np.array_split(keys, len(keys) // _ROWS_AT_ONCE + 1)
    ]
    return torch.from_numpy(np.concatenate(blocks)).sub_(0.5).mul_(std * math.sqrt(12))


@torch.no_grad()
def normal_init_(parameter: Tensor, std: float, seed: int, stream: str) -> None:
    """Fill `parameter`, on any device, with normal numbers from the named stream."""
    parameter.copy_(torch.randn(parameter.shape, generator=generator(seed, stream)) * std)


def linear_init_(layer: nn.Linear, seed: int, stream: str, gain: float = 1.0) -> None:
    """Give a layer LeCun's normal weights, times `gain`, and a bias of zero."""
    std = gain / math.sqrt(max(layer.in_features, 1))
    normal_init_(layer.weight, std, seed, f"{stream}.weight")
    nn.init.zeros_(layer.bias)
