"""The stages of `prepare` in their order. A stage that an earlier attempt finished is skipped."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from types import NoneType
from typing import Any

from raytrain.data import layout
from raytrain.data.prepare.assignment import AssignedRows, assign_splits
from raytrain.data.prepare.config import TRAIN_SHARE, PrepareConfig, is_given_split, split_column
from raytrain.data.prepare.core import find_core
from raytrain.data.prepare.inputs import DomainInput, InputRequest
from raytrain.data.prepare.lexicon import choose_words, learn_lexicon
from raytrain.data.prepare.manifest import Results, manifest_content, summarise
from raytrain.data.prepare.reading import InputRead, read_inputs
from raytrain.data.prepare.repeats import MergedRows, merge_repeats
from raytrain.data.prepare.shards import write_shards
from raytrain.data.prepare.skipped import list_off_scale, write_skipped
from raytrain.data.prepare.split_checks import check_given_test
from raytrain.data.prepare.splits import SplitThresholds, split_thresholds
from raytrain.data.prepare.store import Result, StageStore
from raytrain.data.prepare.summary import Summary
from raytrain.data.prepare.work import TARGET, TEST
from raytrain.distributed.stages import Engine
from raytrain.errors import RaytrainError, argument
from raytrain.io.manifest import write_manifest
from raytrain.io.paths import StoragePath

STAGES = (
    "read_reviews",
    "list_skipped_rows",
    "merge_repeats",
    "find_core",
    "draw_split",
    "assign_splits",
    "count_words",
)
"""Those after which `prepare` can resume. The last stage, "write_shards", writes DATA itself."""


@dataclass(frozen=True)
class Build:
    """One attempt at making DATA."""

    engine: Engine
    store: StageStore
    request: InputRequest
    domains: Sequence[DomainInput]
    config: PrepareConfig
    asked_split: str | None
    result: StoragePath
    """The folder to write, which will become `out`."""
    out: StoragePath

    def last_finished_stage(self) -> str | None:
        """Return the name of the latest stage that an earlier attempt finished."""
        finished = self.store.finished_stages()
        return next((stage for stage in reversed(STAGES) if stage in finished), None)

    def run(self) -> Summary:
        """Run the stages, and write DATA."""
        config = self.config
        needs_column = split_column(self.asked_split) is not None
        read = self._stage("read_reviews", InputRead, read_inputs, self.domains, needs_column)
        if self.asked_split is None and read.split_labels.holds_a_split():
            config = with_own_split(config, "column:split")
        off_scale = self._stage("list_skipped_rows", set[int], list_off_scale, self.domains, read)

        is_given = is_given_split(config.split)
        merged = self._stage("merge_repeats", MergedRows, merge_repeats, read, is_given)
        self.store.discard("keys", "matches")
        if config.core:
            self._stage("find_core", NoneType, find_core, merged.kind, config.core)

        thresholds = self._stage(
            "draw_split", SplitThresholds, split_thresholds, config, read, merged.kind
        )
        self.store.discard("merged", "separated")
        assigned = self._stage("assign_splits", AssignedRows, assign_splits, read, thresholds)
        if TEST in (self.domains[TARGET].parts or read.split_labels.rows):
            check_given_test(config, assigned.domains[TARGET].test)

        sizes = [domain.training_size for domain in assigned.domains]
        self._stage("count_words", NoneType, choose_words, read, config.vocabulary, sizes)
        lexicon = learn_lexicon(self.store, config, read)
        shards, lexicon = write_shards(
            self.engine, self.store, read, thresholds, lexicon, self.result
        )
        write_skipped(self.store, read, off_scale, self.result / layout.SKIPPED)
        return self._finish(Results(config, read, merged, assigned, lexicon, shards))

    def _stage(
        self, name: str, result_type: type[Result], function: Callable[..., Result], *arguments: Any
    ) -> Result:
        """Return `function(engine, store, *arguments)`, from the store if it is there."""
        run = partial(function, self.engine, self.store, *arguments)
        return self.store.run_once(name, result_type, run)

    def _finish(self, results: Results) -> Summary:
        """Write the items, the lexicon and the manifest."""
        (self.result / layout.ITEMS).write_parquet(self.store.load("items", "trained"))
        (self.result / layout.HELD_OUT_ITEMS).write_parquet(self.store.load("items", "held-out"))
        results.lexicon.save(self.result / layout.LEXICON)
        summary = summarise(results, self.out)
        given_scales = [domain.scale for domain in self.domains]
        content = manifest_content(results, summary, self.request.recorded(), given_scales)
        checksums = {name: crc for shard in results.shards for name, crc in shard.checksums.items()}
        write_manifest(self.result, "data", content, checksums)
        return summary


def with_own_split(config: PrepareConfig, split: str) -> PrepareConfig:
    """Return `config` with the split that the input turned out to have."""
    if config.train_share != TRAIN_SHARE:
        raise RaytrainError(
            f"the input has its own split, to which {argument('train_share')} does not apply; "
            f"leave that out, or draw a new split with {argument('split', 'random')}"
        )
    return config.model_copy(update={"split": split})
