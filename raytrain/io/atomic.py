"""Writing a result so that it appears whole or not at all, and replaces nothing but our own."""

import os
import re
import secrets
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

import pyarrow as pa

from raytrain.errors import RaytrainError, argument, command
from raytrain.io.layout import MANIFEST, partial_folder
from raytrain.io.locks import exclusive
from raytrain.io.manifest import MADE_BY, Kind, StoredFolder, fingerprint, kind_of
from raytrain.io.paths import REQUESTS_AT_ONCE, StoragePath, storage_errors

# All that `<out>.partial` holds.
_LOCK = "lock"
_JOURNAL = "publishing"  # While files move into `out`: a list of those there that are ours.
_WORK = "work-"
_STAGES = "stages-"  # The work of `prepare`, which another job may throw away unasked.
_ATTEMPT = "attempt-"
_OURS = re.compile(rf"{_LOCK}|{_JOURNAL}|({_WORK}|{_STAGES}|{_ATTEMPT})[0-9a-f]+")


@dataclass(frozen=True)
class Draft:
    """A folder in the making."""

    result: StoragePath  # What is written here becomes the folder.
    work: StoragePath  # For whatever a later attempt can resume from.
    scratch: StoragePath  # For the rest.


@contextmanager
def atomic_output(
    out: StoragePath, kind: Kind, *, overwrite: bool, job: str | None = None
) -> Iterator[Draft]:
    """Make the folder `out`, by way of `<out>.partial`.

    `job` is a fingerprint of everything that decides the result. With it, the draft's `work`
    outlives a failure and is handed to the next call with the same fingerprint.

    Workers can outlive a killed command for a while. As `work` is named by the job and the rest by
    the attempt, they can reach neither another job's checkpoints nor a later attempt's result.
    """
    partial = partial_folder(out)
    attempt = partial / f"{_ATTEMPT}{secrets.token_hex(4)}"
    prefix = _STAGES if kind == "data" else _WORK
    work = partial / f"{prefix}{fingerprint(job)}" if job else attempt / "work"
    draft = Draft(attempt / "result", work, attempt / "scratch")
    busy = f"another raytrain command is writing {out}"
    with storage_errors(f"make {out}"):
        _check_replaceable(out, kind, overwrite)
        if not all(_OURS.fullmatch(child.name) for child in partial.children()):
            raise RaytrainError(
                f"{partial} is in the way and is not raytrain's; "
                f"move it, or choose another {argument('out')}"
            )
        with _removed_if_empty(partial), exclusive(partial / _LOCK, busy) as is_held:
            _clear_earlier_attempts(out, work, overwrite)
            try:
                yield draft
                if not is_held():
                    raise RaytrainError(f"another raytrain command has taken over {out}")
                _check_replaceable(out, kind, overwrite)
                _publish(draft.result, out, kind)
            finally:
                with suppress(OSError):  # The failure that brought us here is the one to report.
                    attempt.remove()
            work.remove()


@contextmanager
def _removed_if_empty(folder: StoragePath) -> Iterator[None]:
    try:
        yield
    finally:
        with suppress(OSError):
            if not folder.files():
                folder.remove()


def _clear_earlier_attempts(out: StoragePath, work: StoragePath, overwrite: bool) -> None:
    """Remove what earlier attempts left in `<out>.partial`, except for this job's `work`."""
    partial = partial_folder(out)
    kept = (partial / _LOCK, partial / _JOURNAL, work)
    leftovers = [child for child in partial.children() if child not in kept]
    if not overwrite and any(each.name.startswith(_WORK) and each.files() for each in leftovers):
        raise RaytrainError(
            f"{partial} holds unfinished work with other settings or other data; repeat that "
            f"command to resume it, or pass {argument('overwrite', True)} to start again"
        )
    for child in leftovers:
        child.remove()


def _is_half_published(out: StoragePath) -> bool:
    return (partial_folder(out) / _JOURNAL).exists() and kind_of(out) is None


def _check_replaceable(out: StoragePath, kind: Kind, overwrite: bool) -> None:
    if not out.exists() or _is_half_published(out):
        return
    if out.is_folder():
        contents = out.children() if out.is_local else out.files()  # S3 has no empty folders.
        if not contents:
            return
    another = f"choose another {argument('out')}"
    if kind_of(out) != kind:
        raise RaytrainError(f"{out} exists and was not made by {command(MADE_BY[kind])}; {another}")
    if not overwrite:
        raise RaytrainError(
            f"{out} already exists; {another}, or pass {argument('overwrite', True)} to replace it"
        )


def _publish(result: StoragePath, out: StoragePath, kind: Kind) -> None:
    """Put the files of `result` in place of those that we made in `out`, and leave all others.

    Nobody reads a folder that lacks its manifest, so that is removed first and put in last. If
    this is cut off in between, the journal tells the next attempt which files are ours.
    """
    journal = partial_folder(out) / _JOURNAL
    if out.is_local and not out.exists():
        Path(result.path).rename(out.path)
        journal.remove()
        return
    present = set(out.file_names())
    old = present & _own_files(out, kind)
    new = set(result.file_names())
    for name in sorted(present & new - old):
        raise RaytrainError(f"{out / name} is in the way and is not raytrain's; move it")
    journal.write_json(sorted(old | new))
    (out / MANIFEST).remove()
    with ThreadPoolExecutor(REQUESTS_AT_ONCE) as pool:
        list(pool.map(lambda name: _remove_from(out, name), old - new))
        list(pool.map(lambda name: _move(result / name, out / name), new - {MANIFEST}))
    _move(result / MANIFEST, out / MANIFEST)
    journal.remove()


def _own_files(out: StoragePath, kind: Kind) -> set[str]:
    if kind_of(out):
        return {MANIFEST, *StoredFolder.open(out, kind).manifest["files"]}
    if _is_half_published(out):
        with suppress(ValueError):  # An empty or unfinished journal vouches for no file.
            return set((partial_folder(out) / _JOURNAL).read_json())
    return set()


def _remove_from(folder: StoragePath, name: str) -> None:
    """Remove a file, and each of its parents within `folder` that this leaves empty."""
    (folder / name).remove()
    if folder.is_local:
        with suppress(OSError):
            for parent in PurePosixPath(name).parents[:-1]:
                Path(folder.path, parent).rmdir()


def _move(source: StoragePath, target: StoragePath) -> None:
    if target.is_local:
        Path(target.path).parent.mkdir(parents=True, exist_ok=True)
        Path(source.path).replace(target.path)
    else:
        source.copy_to(target)  # S3 can't rename.


def check_overwrite(
    out: StoragePath, is_ours: Callable[[pa.NativeFile], bool], overwrite: bool
) -> None:
    """Refuse to replace a file, unless it is empty or an earlier result of the same command."""
    if overwrite or not out.info().size:
        return
    with out.open() as file:
        if not is_ours(file):
            raise RaytrainError(
                f"{out} exists and holds something else; "
                f"choose another {argument('out')}, or pass {argument('overwrite', True)}"
            )


def protect_inputs(out: StoragePath, *inputs: object) -> None:
    """Refuse an `out` that is, or holds, one of a command's inputs. Only paths count."""
    for given in inputs:
        if isinstance(given, list | tuple):
            protect_inputs(out, *given)
        elif isinstance(given, str | os.PathLike | StoragePath):
            path = StoragePath.of(given)
            if f"{path}/".startswith(f"{out}/"):
                raise RaytrainError(
                    f"writing {out} would destroy the input {path}; "
                    f"choose another {argument('out')}"
                )
