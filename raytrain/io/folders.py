"""DATA, RUN and SWEEP folders: each has a manifest, and appears whole or not at all."""

import hashlib
import json
import os
import re
import secrets
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from typing import Any, Literal

import pyarrow as pa

from raytrain.errors import RaytrainError
from raytrain.io.locks import exclusive
from raytrain.io.paths import StoragePath, explained

Kind = Literal["data", "run", "sweep"]
FORMATS: dict[Kind, int] = {"data": 1, "run": 1, "sweep": 1}
MADE_BY: dict[Kind, str] = {"data": "prepare", "run": "train", "sweep": "tune"}
MANIFEST = "manifest.json"
HELD_OUT = "held-out"  # In DATA: the test rows' shards, and the items that only they have.
_LOCK, _PUBLISHING, _WORK, _ATTEMPT = "lock", "publishing", "work-", "attempt-"
_OURS = re.compile(
    rf"{_LOCK}|{_PUBLISHING}|({_WORK}|{_ATTEMPT})[0-9a-f]+"
)  # All that `<out>.partial` holds.


def bucket_name(bucket: int) -> str:
    return f"bucket-{bucket:05}"


def fingerprint(value: Any) -> str:
    """A short digest of anything that JSON can hold."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:16]


def kind_of(folder: StoragePath) -> Kind | None:
    """Which finished folder this is, if any."""
    if not folder.is_folder() or not (folder / MANIFEST).exists():
        return None
    try:
        kind = (folder / MANIFEST).read_json()["raytrain"]
    except (ValueError, KeyError, TypeError):
        return None
    return kind if kind in FORMATS else None


def read_manifest(folder: StoragePath, kind: Kind) -> dict[str, Any]:
    with explained(f"read {folder}"):
        return _read_manifest(folder, kind)


def _read_manifest(folder: StoragePath, kind: Kind) -> dict[str, Any]:
    found = kind_of(folder)
    if found != kind:
        if (found, kind) == ("sweep", "run"):
            problem = f"is a sweep, whose best run is {folder / 'best'}"
        elif found:
            problem = f"was made by `raytrain {MADE_BY[found]}`"
        elif _work_folder(folder).exists():
            problem = "is not finished"
        else:
            problem = f"has no readable {MANIFEST}" if folder.exists() else "does not exist"
        raise RaytrainError(
            f"{folder} {problem}; this needs a folder made by `raytrain {MADE_BY[kind]}`"
        )
    manifest: dict[str, Any] = (folder / MANIFEST).read_json()
    if manifest["format"] > FORMATS[kind]:
        raise RaytrainError(
            f"{folder} has format {manifest['format']}, from a newer raytrain; upgrade to open it"
        )
    return manifest


def write_manifest(folder: StoragePath, kind: Kind, content: dict[str, Any]) -> None:
    """Call this last: the manifest is what marks a folder as finished."""
    software = {
        name: _version(name) for name in ("raytrain", "ray", "torch", "polars", "pyarrow", "numpy")
    }
    (folder / MANIFEST).write_json(
        {"raytrain": kind, "format": FORMATS[kind], "software": software, **content}
    )


def _version(package: str) -> str | None:
    try:
        return version(package)
    except PackageNotFoundError:
        return None


def _work_folder(out: StoragePath) -> StoragePath:
    return StoragePath(f"{out}.partial")


@dataclass(frozen=True)
class Draft:
    """A folder in the making. What is written under `result` becomes the folder; the rest is thrown away."""

    result: StoragePath
    work: StoragePath
    scratch: StoragePath  # Never worth resuming from.


@contextmanager
def atomic_output(out: StoragePath, kind: Kind, *, overwrite: bool, job: str | None = None) -> Iterator[Draft]:
    """Make the folder `out`, by way of `<out>.partial`.

    With `job`, a fingerprint of everything that decides the result, `work` outlives a failure and is handed to the
    next call with the same fingerprint. Workers can outlive a killed command for a while; as `work` is named by the
    job and the rest by the attempt, they can't reach another job's checkpoints or a later attempt's result.
    """
    partial = _work_folder(out)
    attempt = partial / f"{_ATTEMPT}{secrets.token_hex(4)}"
    draft = Draft(
        attempt / "result",
        partial / f"{_WORK}{fingerprint(job)}" if job else attempt / "work",
        attempt / "scratch",
    )
    with explained(f"make {out}"):
        _refuse_to_replace(out, kind, overwrite)
        if not all(_OURS.fullmatch(child.name) for child in partial.children()):
            raise RaytrainError(
                f"{partial} is in the way and is not raytrain's; move it, or choose another --out"
            )
        try:
            with exclusive(partial / _LOCK, f"another raytrain command is writing {out}") as held:
                _clear(out, draft.work, overwrite)
                try:
                    yield draft
                    if not held():
                        raise RaytrainError(f"another raytrain command has taken over {out}")
                    _refuse_to_replace(out, kind, overwrite)
                    _publish(draft.result, out, aside=attempt / "replaced")
                finally:
                    with suppress(
                        OSError
                    ):  # The failure that brought us here is the one to report.
                        attempt.remove()
                draft.work.remove()
        finally:
            with suppress(OSError):
                if not partial.files():
                    partial.remove()


def _clear(out: StoragePath, work: StoragePath, overwrite: bool) -> None:
    """Remove what earlier attempts left, except for this job's `work`."""
    partial = _work_folder(out)
    leftovers = [child for child in partial.children() if child not in (partial / _LOCK, work)]
    if not overwrite and any(child.name.startswith(_WORK) and child.files() for child in leftovers):
        raise RaytrainError(
            f"{partial} holds unfinished work with other settings or other data; "
            "repeat that command to resume it, or pass --overwrite to start again"
        )
    if _half_published(out):
        out.remove()
    for child in leftovers:
        child.remove()


def _half_published(out: StoragePath) -> bool:
    return (_work_folder(out) / _PUBLISHING).exists() and kind_of(out) is None


def _refuse_to_replace(out: StoragePath, kind: Kind, overwrite: bool) -> None:
    contents = out.children if out.is_local else out.files  # On S3, empty folders are mere traces.
    if not out.exists() or (out.is_folder() and not contents()) or _half_published(out):
        return
    if kind_of(out) != kind:
        raise RaytrainError(
            f"{out} exists and was not made by `raytrain {MADE_BY[kind]}`; choose another --out"
        )
    if not overwrite:
        raise RaytrainError(
            f"{out} already exists; choose another --out, or pass --overwrite to replace it"
        )


def _publish(result: StoragePath, out: StoragePath, aside: StoragePath) -> None:
    if out.is_local:
        if out.exists():
            Path(out.path).rename(aside.path)
        Path(result.path).rename(out.path)
        return
    # S3 can't rename. Without its manifest nobody reads the folder, and by the marker a later attempt knows its origin.
    marker = _work_folder(out) / _PUBLISHING
    marker.write_bytes(b"")
    (out / MANIFEST).remove()
    out.remove()
    result.copy_to(out, last=MANIFEST)
    marker.remove()


def spare(out: StoragePath, is_ours: Callable[[pa.NativeFile], bool], overwrite: bool) -> None:
    """Refuse to replace a file, unless it is empty or an earlier result of the same kind."""
    if overwrite or not out.info().size:
        return
    with out.open() as file:
        if not is_ours(file):
            raise RaytrainError(
                f"{out} exists and holds something else; choose another --out, or pass --overwrite"
            )


def protect(out: StoragePath, *inputs: object) -> None:
    """Refuse an `out` that is, or holds, one of the command's inputs. Tables and None are passed over."""
    for given in inputs:
        if isinstance(given, list | tuple):
            protect(out, *given)
        elif isinstance(given, str | os.PathLike | StoragePath) and f"{StoragePath.of(given)}/".startswith(
            f"{out}/"
        ):
            raise RaytrainError(
                f"writing {out} would destroy the input {StoragePath.of(given)}; choose another --out"
            )
