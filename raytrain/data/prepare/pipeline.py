"""`prepare`: its arguments, its engine, and what becomes of unfinished work."""

import os
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress

from raytrain.config import checks_types
from raytrain.data import readers
from raytrain.data.prepare import sizing
from raytrain.data.prepare.build import Build, with_own_split
from raytrain.data.prepare.config import (
    TRAIN_SHARE,
    AspectsLike,
    PrepareConfig,
    aspects_file,
    aspects_setting,
)
from raytrain.data.prepare.inputs import DomainInput, InputRequest
from raytrain.data.prepare.store import DamagedStageError, StageStore
from raytrain.data.prepare.summary import Summary
from raytrain.data.prepare.work import TARGET
from raytrain.data.readers.options import Columns, Filter
from raytrain.data.readers.scales import ScaleLike
from raytrain.distributed import cluster
from raytrain.distributed.engines import ray_engine
from raytrain.distributed.stages import ClusterError, Engine
from raytrain.distributed.threads import ThreadEngine
from raytrain.errors import RaytrainError, StorageError, argument
from raytrain.io.atomic import atomic_output, protect_inputs
from raytrain.io.manifest import fingerprint, software_versions
from raytrain.io.paths import PathLike, StoragePath
from raytrain.io.progress import say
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

    `files`, `valid`, `test` and `auxiliary` are paths, folders, globs, s3:// addresses, tables or
    Ray Datasets. After an interruption, the same call resumes after its last finished stage.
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
        config = with_own_split(config, "files")
    if config.embedding_model:
        # So that a wrong name fails now, not after the long stages.
        load_embedding_model(config.embedding_model)

    input_places = request.places()
    opened_files = [file for domain in domains for file in domain.files()]
    protect_inputs(place, input_places, opened_files, aspects_file(aspects))
    job = _job(request, domains, config, split)
    with atomic_output(place, "data", overwrite=overwrite, job=job) as draft:
        store = StageStore(draft.work, config.buckets or sizing.buckets(domains))
        with (
            _removed_unless_resumable(store),
            _choose_engine(address, domains, input_places, draft.work) as engine,
        ):
            build = Build(engine, store, request, domains, config, split, draft.result, place)
            return _resume_or_start(build)


def _job(
    request: InputRequest, domains: Sequence[DomainInput], config: PrepareConfig, split: str | None
) -> str:
    """Return a fingerprint of everything that decides what the stages store."""
    sources = [[source.identity() for source in domain.sources] for domain in domains]
    settings = [request.recorded(), request.options.columns, config.model_dump(), split]
    parts = [domain.parts for domain in domains]
    return fingerprint([sources, parts, settings, sizing.piece_bytes(domains), software_versions()])


def _choose_engine(
    address: str | None,
    domains: Sequence[DomainInput],
    inputs: Sequence[StoragePath],
    work: StoragePath,
) -> AbstractContextManager[Engine]:
    """Choose threads for a small input, and Ray for a large one or if a cluster is named."""
    if cluster.is_named(address) or sizing.is_large(domains):
        return ray_engine("prepare", address, inputs, work)
    return nullcontext(ThreadEngine())


def _resume_or_start(build: Build) -> Summary:
    """Run the stages that are not finished, or all of them if their files are damaged."""
    if finished := build.last_finished_stage():
        say(f"Resuming after the stage {finished!r}")
        try:
            return build.run()
        except DamagedStageError as error:
            say(f"Starting again, as {error}")
            build.store.folder.remove()
            build.result.remove()
    return build.run()


@contextmanager
def _removed_unless_resumable(store: StageStore) -> Iterator[None]:
    """After a failure, keep the stages' files only if the same command could get further."""
    try:
        yield
    except BaseException as error:
        is_refusal = isinstance(error, RaytrainError) and not isinstance(
            error, StorageError | ClusterError
        )
        with suppress(OSError):
            if is_refusal or not store.finished_stages():
                store.folder.remove()
        raise
