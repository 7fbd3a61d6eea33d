"""`prepare`: the stages in their order."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from raytrain import cluster, folders, formats
from raytrain.errors import RaytrainError
from raytrain.preparation import sizing
from raytrain.preparation.assignment import Assigned, assign
from raytrain.preparation.config import AspectsLike, PrepareConfig, aspects_setting
from raytrain.preparation.core import find_core
from raytrain.preparation.digest import digest
from raytrain.preparation.domains import require_shared_users
from raytrain.preparation.inputs import DomainInput, open_domains, recorded
from raytrain.preparation.reading import DomainRead, read_inputs
from raytrain.preparation.repeats import Merged, merge_repeats
from raytrain.preparation.shards import write_shards
from raytrain.preparation.splits import line_up
from raytrain.preparation.study import learn_lexicon
from raytrain.preparation.summary import Summary
from raytrain.preparation.work import Work
from raytrain.runner import RayRunner, Runner
from raytrain.storage import Place, PlaceLike
from raytrain.text import DOMAINS
from raytrain.text.similarity import load_embedding_model

Filter = str | Sequence[str] | Mapping[str, Any] | None


def prepare(
    files: formats.Inputs,
    out: PlaceLike,
    *,
    auxiliary: formats.Inputs = (),
    core: int | None = None,
    seed: int = 0,
    split: str = "random",
    train_share: float = 0.8,
    columns: Mapping[str, str] | Sequence[str] | None = None,
    where: Filter = None,
    auxiliary_where: Filter = None,
    business: PlaceLike | None = None,
    time_format: str | None = None,
    encoding: str | None = None,
    vocabulary: int = 10_000,
    aspects: AspectsLike = "auto",
    max_aspects: int = 40,
    embedding_model: str | None = None,
    buckets: int | None = None,
    address: str | None = None,
    overwrite: bool = False,
) -> Summary:
    """Turn reviews into the folder `out`, which every model trains on. docs/data.md describes each setting.

    `files` and `auxiliary` are paths, folders, globs, s3:// addresses or tables. `aspects` is "auto" (the `aspects`
    column if there is one, otherwise mined), "mined", "off", a list of aspects, or a file that holds such a list.
    """
    settings = {
        "core": core,
        "seed": seed,
        "split": split,
        "train_share": train_share,
        "vocabulary": vocabulary,
        "aspects": aspects_setting(aspects),
        "max_aspects": max_aspects,
        "embedding_model": embedding_model,
        "buckets": buckets,
    }
    config, place = PrepareConfig.checked(settings, "prepare"), Place.of(out)
    reading = {
        "columns": columns,
        "where": where,
        "business": business,
        "time_format": time_format,
        "encoding": encoding,
    }
    domains = open_domains(files, auxiliary, config.split_column, auxiliary_where, **reading)
    if config.split == "cold" and len(domains) == 1:
        raise RaytrainError(
            "--split cold hides users whom another domain knows; add that domain with --auxiliary"
        )
    if config.embedding_model:
        load_embedding_model(
            config.embedding_model
        )  # So that a wrong name fails now, not after the long stages.
    folders.protect(place, [domain.addresses for domain in domains], business)
    with (
        folders.drafting(place, "data", overwrite=overwrite) as draft,
        _runner(address, domains, draft) as runner,
    ):
        return _build(runner, config, domains, draft, place)


@contextmanager
def _runner(
    address: str | None, domains: Sequence[DomainInput], draft: folders.Draft
) -> Iterator[Runner]:
    if not cluster.named(address) and not sizing.is_large(domains):
        yield Runner()
        return
    with cluster.connect(address):
        cluster.require_shared(
            draft.work, *(place for domain in domains for place in domain.places())
        )
        yield RayRunner(halt=draft.work / "halt")


def _build(
    runner: Runner,
    config: PrepareConfig,
    domains: list[DomainInput],
    draft: folders.Draft,
    out: Place,
) -> Summary:
    result, work = draft.result, Work(draft.work, config.buckets or sizing.buckets(domains))
    pieces, read = read_inputs(runner, work, domains)
    work = replace(work, pieces=pieces)
    if len(skipped := pa.concat_tables(domain.skipped for domain in read)):
        (result / "skipped.parquet").write_parquet(skipped)

    # For the stages that go through keys and samples, not through all the text.
    light = runner if sum(domain.rows for domain in read) >= sizing.RAY_FROM_ROWS else Runner()
    merged = merge_repeats(light, work, [domain.strays for domain in read])
    if len(domains) > 1:
        require_shared_users(merged)
    items = find_core(light, work, merged.items, config.core) if config.core else merged.items
    assigned = assign(light, work, line_up(light, work, config, items, read[0].has_text), result)
    (result / "items.parquet").write_parquet(assigned.items().to_arrow())
    (result / folders.HELD_OUT / "items.parquet").write_parquet(
        assigned.items(trained=False).to_arrow()
    )

    totals = assigned.totals
    lexicon = learn_lexicon(runner, light, work, config, totals["training_size"].to_list())
    shards, lexicon = write_shards(runner, light, work, lexicon, result)
    lexicon.save(result / "lexicon")

    aspects = {
        DOMAINS[domain]: lexicon.aspects.filter(pc.field("domain") == domain)["name"].to_pylist()
        for domain in range(len(domains))
    }
    counts = {
        DOMAINS[number]: _counts(number, domain, merged, assigned)
        for number, domain in enumerate(read)
    }
    summary = Summary(
        out,
        counts,
        aspects,
        len(assigned.items()),
        len(lexicon.vocabulary),
        totals["shared_users"][0],
    )
    learnt = [digest(table) for table in (lexicon.vocabulary, lexicon.polarity, lexicon.aspects)]
    content = {
        "config": {**recorded(domains), **config.model_dump()},
        "fingerprint": folders.fingerprint(
            [assigned.digests, [shard.digest for shard in shards], learnt]
        ),
        "scales": [list(scale) for scale in totals.select("low", "high").iter_rows()],
        "scales_of_all_rows": [
            list(scale) for scale in totals.select("lowest", "highest").iter_rows()
        ],
        "input": f"{merged.checksum:016x}",
        "n_items": summary.n_items,
        "n_words": summary.n_words,
        "n_aspects": len(lexicon.aspects),
        "shared_users": summary.shared_users,
        "buckets": [shard.sizes for shard in shards],
        "buckets_of_all_rows": [shard.all_sizes for shard in shards],
        "counts": counts,
    }
    folders.write_manifest(result, "data", content)
    return summary


def _counts(domain: int, read: DomainRead, merged: Merged, assigned: Assigned) -> dict[str, int]:
    totals = assigned.totals.row(domain, named=True)
    distinct = int(merged.items.filter(domain=domain)["reviews"].sum())
    reviews = totals["train"] + totals["valid"] + totals["test"]
    return {
        "read": read.rows + read.filtered + len(read.skipped),
        "skipped": len(read.skipped),
        "filtered": read.filtered,
        "merged": read.rows - distinct,
        "dropped": distinct - reviews,
        "reviews": reviews,
        **{name: totals[name] for name in ("train", "valid", "test", "copies", "users")},
        "items": len(assigned.items().filter(domain=domain)),
    }
