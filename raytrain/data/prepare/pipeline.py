"""`prepare`: the stages in their order."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace

import pyarrow.compute as pc

from raytrain.config import checks_types
from raytrain.data import layout, readers
from raytrain.data.prepare import sizing
from raytrain.data.prepare.assignment import AssignedRows, assign_splits
from raytrain.data.prepare.config import (
    TRAIN_SHARE,
    AspectsLike,
    PrepareConfig,
    aspects_file,
    aspects_setting,
    is_given_split,
    split_column,
)
from raytrain.data.prepare.core import find_core
from raytrain.data.prepare.digest import digest
from raytrain.data.prepare.domains import check_domains
from raytrain.data.prepare.inputs import DomainInput, InputRequest
from raytrain.data.prepare.lexicon import learn_lexicon
from raytrain.data.prepare.reading import InputRead, read_inputs
from raytrain.data.prepare.repeats import MergedRows, merge_repeats
from raytrain.data.prepare.shards import write_shards
from raytrain.data.prepare.skipped import write_skipped
from raytrain.data.prepare.split_checks import check_given_test
from raytrain.data.prepare.splits import split_thresholds
from raytrain.data.prepare.summary import Summary
from raytrain.data.prepare.work import AUXILIARY, SPLITS, TARGET, TEST, StageStore
from raytrain.data.readers.options import Columns, Filter
from raytrain.data.readers.scales import Scale, ScaleLike
from raytrain.distributed import cluster
from raytrain.distributed.nodes import require_shared
from raytrain.distributed.runner import RayRunner, Runner
from raytrain.errors import RaytrainError, argument
from raytrain.io.atomic import Draft, atomic_output, protect_inputs
from raytrain.io.manifest import fingerprint, write_manifest
from raytrain.io.paths import PathLike, StoragePath
from raytrain.text import DOMAINS, Lexicon
from raytrain.text.similarity import load_embedding_model


@checks_types
def prepare(
    files: readers.Inputs,
    out: PathLike,
    *,
    valid: readers.Inputs = (),
    test: readers.Inputs = (),
    auxiliary: readers.Inputs = (),
    core: int | None = None,
    seed: int = 0,
    split: str | None = None,
    train_share: float = TRAIN_SHARE,
    scale: ScaleLike = None,
    auxiliary_scale: ScaleLike = None,
    columns: Columns = None,
    where: Filter = None,
    auxiliary_where: Filter = None,
    business: PathLike | None = None,
    time_format: str | None = None,
    encoding: str | None = None,
    vocabulary: int = 10_000,
    aspects: AspectsLike = "auto",
    max_aspects: int = 40,
    embedding_model: str | os.PathLike[str] | None = None,
    buckets: int | None = None,
    address: str | None = None,
    overwrite: bool = False,
) -> Summary:
    """Turn reviews into the folder `out`, which every model trains on.

    `files`, `valid`, `test` and `auxiliary` are paths, folders, globs, s3:// addresses or tables.
    Without `split`, the input keeps its own split if it has one, and is split at random otherwise.
    A scale is "1:5" or (1, 5). `aspects` is "auto" (the `aspects` column if there is one, otherwise
    mined), "mined", "off", a list of aspects, or a file that holds such a list. docs/data.md
    describes each setting.
    """
    settings = {
        "core": core,
        "seed": seed,
        "split": "random" if split is None else split,
        "train_share": train_share,
        "vocabulary": vocabulary,
        "aspects": aspects_setting(aspects),
        "max_aspects": max_aspects,
        "embedding_model": embedding_model and os.fspath(embedding_model),
        "buckets": buckets,
    }
    config = PrepareConfig.checked(settings, "prepare")
    place = StoragePath.of(out)
    request = InputRequest.checked(
        files,
        valid=valid,
        test=test,
        auxiliary=auxiliary,
        scale=scale,
        auxiliary_scale=auxiliary_scale,
        columns=columns,
        where=where,
        auxiliary_where=auxiliary_where,
        business=business,
        time_format=time_format,
        encoding=encoding,
    )
    if split == "cold" and not request.auxiliary:
        raise RaytrainError(
            f"{argument('split', 'cold')} hides users whom another domain knows; "
            f"add that domain with {argument('auxiliary')}"
        )
    domains = request.open(split)
    if split is None and domains[TARGET].parts:
        config = _with_own_split(config, "files")
    if config.embedding_model:
        # So that a wrong name fails now, not after the long stages.
        load_embedding_model(config.embedding_model)

    input_places = request.places()
    opened_files = [file for domain in domains for file in domain.files()]
    protect_inputs(place, input_places, opened_files, aspects_file(aspects))
    with (
        atomic_output(place, "data", overwrite=overwrite) as draft,
        _choose_runner(address, domains, input_places, draft) as runner,
    ):
        store = StageStore(draft.work, config.buckets or sizing.buckets(domains))
        needs_column = split_column(split) is not None
        read = read_inputs(runner, store, domains, needs_split_column=needs_column)
        if split is None and read.split_labels.holds_a_split():
            config = _with_own_split(config, "column:split")
        store = replace(store, pieces=tuple(piece.name for piece in read.pieces))
        return _build(runner, store, config, request, domains, read, draft.result, place)


def _with_own_split(config: PrepareConfig, split: str) -> PrepareConfig:
    """Return `config` with the split that the input turned out to have."""
    if config.train_share != TRAIN_SHARE:
        raise RaytrainError(
            f"the input has its own split, to which {argument('train_share')} does not apply; "
            f"leave that out, or draw a new split with {argument('split', 'random')}"
        )
    return config.model_copy(update={"split": split})


@contextmanager
def _choose_runner(
    address: str | None,
    domains: Sequence[DomainInput],
    inputs: Sequence[StoragePath],
    draft: Draft,
) -> Iterator[Runner]:
    """Yield threads for a small input, and Ray for a large one or if a cluster is named."""
    if not cluster.is_named(address) and not sizing.is_large(domains):
        yield Runner()
        return
    # One input stands in for the others in its folder.
    by_folder = {place.parent: place for place in inputs if place.is_local and place.exists()}
    with cluster.connect(address):
        require_shared(draft.work, *by_folder.values())
        yield RayRunner(halt=draft.work / "halt")


def _build(
    text_runner: Runner,
    store: StageStore,
    config: PrepareConfig,
    request: InputRequest,
    domains: Sequence[DomainInput],
    read: InputRead,
    result: StoragePath,
    out: StoragePath,
) -> Summary:
    """Run the stages that follow the reading. They write to `result`, which will become `out`."""
    # The stages that handle only keys and samples need Ray later than those that handle all text.
    rows = sum(domain.rows for domain in read.domains)
    key_runner = text_runner if rows >= sizing.RAY_FROM_ROWS else Runner()

    write_skipped(key_runner, store, domains, read, result / layout.SKIPPED)
    merged = merge_repeats(key_runner, store, read, is_given_split=is_given_split(config.split))
    if len(domains) > 1:
        check_domains(merged)
    items = merged.population.items
    if config.core:
        items = find_core(key_runner, store, merged, config.core)

    thresholds = split_thresholds(key_runner, store, config, read, merged.stage, items)
    assigned = assign_splits(key_runner, store, thresholds, result)
    totals = assigned.totals
    if TEST in (domains[TARGET].parts or read.split_labels.rows):
        check_given_test(config, totals["test"][TARGET])
    (result / layout.ITEMS).write_parquet(assigned.items().to_arrow())
    held_out_items = assigned.items(trained=False).to_arrow()
    (result / layout.HELD_OUT_ITEMS).write_parquet(held_out_items)

    training_sizes = totals["training_size"].to_list()
    lexicon = learn_lexicon(text_runner, key_runner, store, config, training_sizes)
    shards, lexicon = write_shards(text_runner, key_runner, store, lexicon, result)
    lexicon.save(result / layout.LEXICON)

    numbers = range(len(domains))
    summary = Summary(
        path=out,
        counts={DOMAINS[domain]: _counts(domain, read, merged, assigned) for domain in numbers},
        aspects={DOMAINS[domain]: _aspect_names(lexicon, domain) for domain in numbers},
        n_items=len(assigned.items()),
        n_words=len(lexicon.vocabulary),
        shared_users=totals["shared_users"][TARGET],
        split=config.split,
    )
    shard_digests = [shard.digest for shard in shards]
    lexicon_tables = (lexicon.vocabulary, lexicon.polarity, lexicon.aspects)
    digests = [assigned.digests, shard_digests, [digest(table) for table in lexicon_tables]]
    given_scales = [domain.scale for domain in domains]
    scales = _scales(totals.select("low", "high").rows(), given_scales)
    # A given scale can differ from the ratings without changing any row.
    if any(given_scales):
        digests.append([str(scale) for scale in scales])
    content = {
        "config": {**request.recorded(), **config.model_dump()},
        "fingerprint": fingerprint(digests),
        "scales": scales,
        "scales_of_all_rows": _scales(totals.select("lowest", "highest").rows(), given_scales),
        "input": f"{merged.checksum:016x}",
        "n_items": summary.n_items,
        "n_words": summary.n_words,
        "n_aspects": len(lexicon.aspects),
        "shared_users": summary.shared_users,
        "buckets": [shard.sizes for shard in shards],
        "buckets_of_all_rows": [shard.all_sizes for shard in shards],
        "counts": summary.counts,
    }
    checksums = dict(assigned.checksums)
    for shard in shards:
        checksums |= shard.checksums
    write_manifest(result, "data", content, checksums)
    return summary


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


def _counts(
    domain: int, read: InputRead, merged: MergedRows, assigned: AssignedRows
) -> dict[str, int]:
    """Return one domain's `counts`, as Summary describes them."""
    domain_read = read.domains[domain]
    totals = assigned.totals.row(domain, named=True)
    also_in_target = merged.also_in_target if domain == AUXILIARY else 0
    before_core = merged.population.reviews(domain)
    reviews = sum(totals[part] for part in SPLITS)
    return {
        "read": domain_read.rows + domain_read.filtered + domain_read.skipped,
        "skipped": domain_read.skipped,
        "off_scale": domain_read.verdict.off_scale,
        "filtered": domain_read.filtered,
        "merged": domain_read.rows - also_in_target - before_core,
        "merged_across_splits": merged.merged_across_splits if domain == TARGET else 0,
        "also_in_target": also_in_target,
        "dropped": before_core - reviews,
        "reviews": reviews,
        **{name: totals[name] for name in (*SPLITS, "copies", "users")},
        "items": len(assigned.items().filter(domain=domain)),
    }
