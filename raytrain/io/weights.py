"""Weights on disk: safetensors, with the users' rows filed by bucket so that any number of workers can read them."""

import zlib
from collections.abc import Mapping

import torch
from safetensors.torch import load, save

from raytrain.errors import RaytrainError
from raytrain.io.folders import bucket_name
from raytrain.models.base import Tensors, Weights
from raytrain.io.paths import StoragePath

SHARED = "shared.safetensors"


def bucket_file(bucket: int) -> str:
    return f"{bucket_name(bucket)}.safetensors"


def write_weights(
    folder: StoragePath, weights: Weights, users: Mapping[int, int], *, shared: bool
) -> dict[str, int]:
    """`users` counts the users of each of the worker's buckets, in order. Returns each file's checksum."""

    def write(name: str, tensors: Tensors) -> None:
        content = save(
            {key: t.detach().to("cpu", copy=True).contiguous() for key, t in tensors.items()}
        )
        (folder / name).write_bytes(content)
        checksums[name] = zlib.crc32(content)

    checksums: dict[str, int] = {}
    start = 0
    for bucket, count in users.items():
        write(
            bucket_file(bucket),
            {name: rows[start : start + count] for name, rows in weights.users.items()},
        )
        start += count
    if shared:
        blank = Weights(shared={name: rows[-1:] for name, rows in weights.users.items()}).under(
            "blank"
        )
        write(SHARED, (Weights(shared=weights.shared).under("shared") | blank).shared)
    return checksums


def read_weights(folder: StoragePath, buckets: list[int], checksums: Mapping[str, int]) -> Weights:
    def read(name: str) -> Tensors:
        file = folder / name
        if not file.exists() or zlib.crc32(content := file.read_bytes()) != checksums[name]:
            raise RaytrainError(f"{file} is missing or damaged")
        return load(content)

    common = Weights(shared=read(SHARED))
    parts = [read(bucket_file(bucket)) for bucket in buckets] + [common.part("blank").shared]
    return Weights(
        {name: torch.cat([part[name] for part in parts]) for name in parts[-1]},
        common.part("shared").shared,
    )
