"""Whether a job fits in memory, judged from DATA's counts before anything is loaded."""

import math
from dataclasses import dataclass
from typing import Any

from raytrain.errors import RaytrainError
from raytrain.models.base import Footprint, ModelConfig
from raytrain.models.baselines.bias import Bias, BiasConfig
from raytrain.models.registry import model_class
from raytrain.distributed.resources import Node

_PROCESS = 0.45e9  # Python, torch and Arrow.
USABLE_GPU = 0.9  # The rest is for the allocator's gaps and for blocks of work in passing.
_SHARD = Footprint(review=90, user=40, item=20)


@dataclass(frozen=True)
class Need:
    """Bytes at the peak. Each worker holds all of `replicated`, and its share of `sharded`."""

    replicated: float
    sharded: float

    @classmethod
    def of(cls, model: str, config: ModelConfig, counts: dict[str, Any]) -> "Need":
        """`counts` are of reviews, users, items, words and mentions. The baselines are fitted after the model."""
        own = cls._counted(_SHARD + model_class(model).footprint(config), counts)
        # A second domain doubles the biases' candidates.
        baseline = cls._counted(
            sum([Bias.footprint(BiasConfig())] * counts.get("domains", 1), _SHARD), counts
        )
        return cls(max(own.replicated, baseline.replicated), max(own.sharded, baseline.sharded))

    @classmethod
    def streamed(cls, model: str, config: ModelConfig, counts: dict[str, Any]) -> "Need | None":
        """Of a GPU, with the reviews on the host. None if the model can't train that way."""
        footprint = model_class(model).streamed_footprint(config, counts["reviews"])
        return cls._counted(footprint, counts) if footprint else None

    @classmethod
    def _counted(cls, each: Footprint, counts: dict[str, Any]) -> "Need":
        sharded = sum(
            getattr(each, name) * counts[f"{name}s"]
            for name in ("review", "user", "word", "mention")
        )
        return cls(_PROCESS + each.item * counts["items"], sharded)

    def each(self, workers: int) -> float:
        return self.replicated + self.sharded / workers

    def workers(self, memory: float) -> int | None:
        """The fewest that fit if each has `memory`. None if no number does."""
        return (
            math.ceil(self.sharded / (memory - self.replicated))
            if memory > self.replicated
            else None
        )

    def require(self, workers: int, nodes: list[Node], kind: str = "memory") -> None:
        """A node that doesn't say how much it has is given the benefit of the doubt."""
        if (
            sum(
                node.count * (node.memory // self.each(workers) if node.memory else workers)
                for node in nodes
            )
            >= workers
        ):
            return
        largest = max(node.memory for node in nodes)
        problem = f"this run needs about {self.each(workers) / 1e9:,.1f} GB of {kind} for each of {workers} worker(s)"
        if (needed := self.workers(largest)) is None:
            raise RaytrainError(
                f"{problem}. More workers won't help: the tables indexed by item alone take "
                f"{self.replicated / 1e9:,.1f} GB on each, and there are {largest / 1e9:,.1f} GB. "
                "Use larger machines or a smaller model, or prepare with --core"
            )
        raise RaytrainError(
            f"{problem}, which is more than there is. It needs {needed} worker(s) with {largest / 1e9:,.1f} GB each "
            "to themselves: add machines and set --workers, or prepare with --core"
        )
