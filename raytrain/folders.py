"""DATA, RUN and SWEEP folders: each has a manifest, and appears whole or not at all."""

import fcntl
import hashlib
import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from typing import Any, Literal

from raytrain.errors import RaytrainError
from raytrain.storage import Place

Kind = Literal["data", "run", "sweep"]
FORMATS: dict[Kind, int] = {"data": 1, "run": 1, "sweep": 1}
MADE_BY: dict[Kind, str] = {"data": "prepare", "run": "train", "sweep": "tune"}
MANIFEST = "manifest.json"


def fingerprint(value: Any) -> str:
    """A short digest of anything that JSON can hold."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:16]


def kind_of(folder: Place) -> Kind | None:
    """Which finished folder this is, if any."""
    if not folder.is_folder() or not (folder / MANIFEST).exists():
        return None
    try:
        kind = (folder / MANIFEST).read_json()["raytrain"]
    except (ValueError, KeyError, TypeError):
        return None
    return kind if kind in FORMATS else None


def read_manifest(folder: Place, kind: Kind) -> dict[str, Any]:
    found = kind_of(folder)
    if found != kind:
        if found:
            problem = f"was made by `raytrain {MADE_BY[found]}`"
        elif _work_folder(folder).exists():
            problem = "is not finished"
        else:
            problem = f"has no readable {MANIFEST}" if folder.exists() else "does not exist"
        raise RaytrainError(f"{folder} {problem}; this needs a folder made by `raytrain {MADE_BY[kind]}`")
    manifest: dict[str, Any] = (folder / MANIFEST).read_json()
    if manifest["format"] > FORMATS[kind]:
        raise RaytrainError(f"{folder} has format {manifest['format']}, from a newer raytrain; upgrade to open it")
    return manifest


def write_manifest(folder: Place, kind: Kind, content: dict[str, Any]) -> None:
    """Call this last: the manifest is what marks a folder as finished."""
    software = {name: _version(name) for name in ("raytrain", "ray", "torch", "polars", "pyarrow", "numpy")}
    (folder / MANIFEST).write_json({"raytrain": kind, "format": FORMATS[kind], "software": software, **content})


def _version(package: str) -> str | None:
    try:
        return version(package)
    except PackageNotFoundError:
        return None


def _work_folder(out: Place) -> Place:
    return Place(f"{out}.partial")


@dataclass(frozen=True)
class Draft:
    """A folder in the making. What is written under `result` becomes the folder; the rest is thrown away."""

    result: Place
    work: Place
    scratch: Place  # Never worth resuming from.


@contextmanager
def drafting(out: Place, kind: Kind, *, overwrite: bool, job: str | None = None) -> Iterator[Draft]:
    """Make the folder `out`, by way of `<out>.partial`.

    With `job`, a fingerprint of everything that decides the result, `work` outlives a failure and is handed to the
    next call with the same fingerprint.
    """
    _refuse_to_replace(out, kind, overwrite)
    partial = _work_folder(out)
    draft = Draft(result=partial / "result", work=partial / "work", scratch=partial / "scratch")
    with _locked(partial, out):
        claim = partial / "job"
        resumable = job is not None and claim.exists() and bool(draft.work.children())
        if resumable and claim.read_bytes().decode() != job:
            if not overwrite:
                raise RaytrainError(
                    f"{partial} holds unfinished work with other settings or other data; "
                    "repeat that command to resume it, or pass --overwrite to start again"
                )
            resumable = False
        if not resumable:
            draft.work.remove()
        draft.result.remove()
        draft.scratch.remove()
        claim.write_bytes((job or "").encode())
        try:
            yield draft
        except BaseException:
            (draft.result if job and draft.work.children() else partial).remove()
            raise
        _refuse_to_replace(out, kind, overwrite)
        _publish(draft.result, out, aside=partial / "replaced")
        partial.remove()


def _refuse_to_replace(out: Place, kind: Kind, overwrite: bool) -> None:
    if not out.exists() or (out.is_folder() and not out.children()):
        return
    if kind_of(out) == kind:
        if not overwrite:
            raise RaytrainError(f"{out} already exists; choose another --out, or pass --overwrite to replace it")
    elif out.is_local or kind_of(_work_folder(out) / "result") != kind:  # On S3, a publication may have been cut off.
        raise RaytrainError(f"{out} exists and was not made by `raytrain {MADE_BY[kind]}`; choose another --out")


def _publish(result: Place, out: Place, aside: Place) -> None:
    if out.is_local:
        if out.exists():
            aside.remove()
            out.filesystem.move(out.path, aside.path)
        out.filesystem.move(result.path, out.path)
        return
    (out / MANIFEST).remove()
    out.remove()
    result.copy_to(out, last=MANIFEST)


@contextmanager
def _locked(partial: Place, out: Place) -> Iterator[None]:
    if not partial.is_local:
        yield
        return
    if partial.children() and not (partial / "lock").exists():
        raise RaytrainError(f"{partial} is in the way and is not raytrain's; move it, or choose another --out")
    Path(partial.path).mkdir(parents=True, exist_ok=True)
    with Path(partial.path, "lock").open("w") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise RaytrainError(f"another raytrain command is writing {out}") from None
        yield
