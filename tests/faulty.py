"""A user's model that notes what it is asked to do, and fails where its settings say."""

import json
import os
from pathlib import Path
from typing import Literal

import pyarrow as pa
import ray
import torch

from raytrain import DivergedError
from raytrain.data.shard import WORDS
from raytrain.models.base import Footprint
from raytrain.models.baselines.bias import Bias, BiasConfig


class FaultyConfig(BiasConfig):
    log: str = ""
    fault: Literal["", "bug", "cuda", "exit", "at the end"] = ""
    bytes_a_review: float = 0


class Faulty(Bias):
    Config = FaultyConfig
    columns = WORDS

    @classmethod
    def footprint(cls, config):
        return Footprint(review=config.bytes_a_review)

    def train_epoch(self, epoch):
        group = self.data.group
        words = self.data.train.list_columns["words"]
        entry = {
            "fault": self.config.fault,
            "epoch": epoch,
            "rank": group.rank,
            "pid": os.getpid(),
            "memory": _reserved_memory(),
            "words_mapped_from": _mapped_file(words.values.buffers()[1]),
        }
        with Path(self.config.log).open("a") as log:
            print(json.dumps(entry), file=log)
        if self.config.fault == "at the end" and not self.data.has_valid_rows():
            raise DivergedError("training diverged")
        if epoch == 2 and group.rank == group.size - 1:
            if self.config.fault == "bug":
                raise LookupError("no such layer")
            if self.config.fault == "cuda":
                raise torch.AcceleratorError("CUDA error: an illegal memory access")
            if self.config.fault == "exit":
                os._exit(1)
        return super().train_epoch(epoch)


def _reserved_memory():
    return ray.util.get_current_placement_group().bundle_specs[-1].get("memory", 0)


def _mapped_file(buffer: pa.Buffer):
    for line in Path("/proc/self/maps").read_text().splitlines():
        addresses, *fields = line.split()
        start, end = (int(each, 16) for each in addresses.split("-"))
        if start <= buffer.address < end:
            return " ".join(fields[4:])
    return None


def entries(log):
    return [json.loads(line) for line in log.read_text().splitlines()]
