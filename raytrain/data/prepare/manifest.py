"""What the manifest and the summary say, from the stages' results."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import pyarrow.compute as pc

from raytrain.data.prepare.assignment import AssignedRows
from raytrain.data.prepare.config import PrepareConfig
from raytrain.data.prepare.digest import digest
from raytrain.data.prepare.reading import InputRead
from raytrain.data.prepare.repeats import MergedRows
from raytrain.data.prepare.shards import ShardSummary
from raytrain.data.prepare.summary import Summary
from raytrain.data.prepare.work import AUXILIARY, TARGET
from raytrain.data.readers.scales import Scale
from raytrain.io.manifest import fingerprint
from raytrain.io.paths import StoragePath
from raytrain.text import DOMAINS, Lexicon


@dataclass(frozen=True)
class Results:
    """What the stages found. `config` has the split that was used."""

    config: PrepareConfig
    read: InputRead
    merged: MergedRows
    assigned: AssignedRows
    lexicon: Lexicon
    shards: list[ShardSummary]


def summarise(results: Results, out: StoragePath) -> Summary:
    """Return what `prepare` returns."""
    totals = results.assigned.domains
    numbers = range(len(totals))
    return Summary(
        path=out,
        counts={DOMAINS[domain]: _counts(results, domain) for domain in numbers},
        aspects={DOMAINS[domain]: _aspect_names(results.lexicon, domain) for domain in numbers},
        n_items=sum(domain.items for domain in totals),
        n_words=len(results.lexicon.vocabulary),
        shared_users=totals[TARGET].shared_users,
        split=results.config.split,
    )


def manifest_content(
    results: Results,
    summary: Summary,
    input_settings: dict[str, Any],
    given_scales: Sequence[Scale | None],
) -> dict[str, Any]:
    """Return DATA's own part of its manifest."""
    lexicon = results.lexicon
    totals = results.assigned.domains
    lexicon_tables = (lexicon.vocabulary, lexicon.polarity, lexicon.aspects)
    digests = [
        results.assigned.digests,
        [shard.digest for shard in results.shards],
        [digest(table) for table in lexicon_tables],
    ]
    scales = _scales([(domain.low, domain.high) for domain in totals], given_scales)
    whole_ranges = [(domain.lowest, domain.highest) for domain in totals]
    # A given scale can differ from the ratings without changing any row.
    if any(given_scales):
        digests.append([str(scale) for scale in scales])
    return {
        "config": {**input_settings, **results.config.model_dump()},
        "fingerprint": fingerprint(digests),
        "scales": scales,
        "scales_of_all_rows": _scales(whole_ranges, given_scales),
        "input": f"{results.merged.checksum:016x}",
        "n_items": summary.n_items,
        "n_words": summary.n_words,
        "n_aspects": len(lexicon.aspects),
        "shared_users": summary.shared_users,
        "buckets": [shard.sizes for shard in results.shards],
        "buckets_of_all_rows": [shard.all_sizes for shard in results.shards],
        "counts": summary.counts,
    }


def _scales(
    ranges: Sequence[tuple[float, float]], given: Sequence[Scale | None]
) -> list[list[float]]:
    """Return each domain's given scale, or else the range of its ratings.

    Ratings that are all the same keep their range, by which models know that there is no scale.
    """
    scales = []
    for (low, high), scale in zip(ranges, given, strict=True):
        scales.append([scale.low, scale.high] if scale and low != high else [low, high])
    return scales


def _aspect_names(lexicon: Lexicon, domain: int) -> list[str]:
    names: list[str] = lexicon.aspects.filter(pc.field("domain") == domain)["name"].to_pylist()
    return names


def _counts(results: Results, domain: int) -> dict[str, int]:
    """Return one domain's `counts`, as Summary describes them."""
    read = results.read.domains[domain]
    merged = results.merged
    totals = results.assigned.domains[domain]
    also_in_target = merged.also_in_target if domain == AUXILIARY else 0
    before_core = merged.reviews[domain]
    reviews = totals.train + totals.valid + totals.test
    return {
        "read": read.rows + read.filtered + read.skipped,
        "skipped": read.skipped,
        "off_scale": read.verdict.off_scale,
        "filtered": read.filtered,
        "merged": read.rows - also_in_target - before_core,
        "merged_across_splits": merged.merged_across_splits if domain == TARGET else 0,
        "also_in_target": also_in_target,
        "dropped": before_core - reviews,
        "reviews": reviews,
        "train": totals.train,
        "valid": totals.valid,
        "test": totals.test,
        "copies": totals.copies,
        "users": totals.users,
        "items": totals.items,
    }
