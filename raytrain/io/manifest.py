"""DATA, RUN and SWEEP folders. Each has a manifest, which lists its files with their checksums."""

import hashlib
import json
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from importlib.metadata import PackageNotFoundError, version
from typing import Any, Literal, NoReturn, TypeVar

import pyarrow as pa
import pyarrow.parquet as pq

from raytrain.errors import DamagedError, RaytrainError, command
from raytrain.io import layout
from raytrain.io.migrations import upgrade
from raytrain.io.paths import REQUESTS_AT_ONCE, PathLike, StoragePath, checksum, storage_errors

T = TypeVar("T")
Kind = Literal["data", "run", "sweep"]
Checksums = dict[str, int]  # By each file's path within its folder.

FORMATS: dict[Kind, int] = {"data": 2, "run": 2, "sweep": 2}
MADE_BY: dict[Kind, str] = {"data": "prepare", "run": "train", "sweep": "tune"}
_SOFTWARE = ("raytrain", "ray", "torch", "polars", "pyarrow", "numpy")


@dataclass(frozen=True)
class StoredFolder:
    """One version of a finished folder.

    Every read is checked against the manifest as it was when the folder was opened. So a reader,
    in any process, gets that version's bytes or a DamagedError.
    """

    path: StoragePath
    manifest: dict[str, Any]  # In today's format, whichever release wrote it.
    version: int  # The checksum of the manifest's file.

    @classmethod
    def open(cls, where: PathLike, kind: Kind) -> "StoredFolder":
        """Read the manifest of a folder, which must be of this kind."""
        path = StoragePath.of(where)
        with storage_errors(f"read {path}"):
            _require_kind(path, kind)
            content = (path / layout.MANIFEST).read_bytes()
            manifest = json.loads(content)
            if manifest["format"] > FORMATS[kind]:
                raise RaytrainError(
                    f"{path} has format {manifest['format']}, from a newer raytrain; "
                    "upgrade to open it"
                )
            return cls(path, upgrade(manifest, path), checksum(content))

    def read(self, name: str, parse: Callable[[pa.Buffer], T]) -> T:
        """Read one of the folder's files, check it, and parse its bytes."""
        expected = self.manifest["files"].get(name)
        with storage_errors(f"read {self.path / name}"):
            try:
                with (self.path / name).open() as file:
                    content = file.read_buffer()
            except FileNotFoundError:
                self._fail(name, "is missing")
        if expected is None:  # Format 1 has checksums for weights alone.
            self._require_unreplaced()
        elif checksum(content) != expected:
            self._fail(name, "is damaged")
        try:
            return parse(content)
        except (pa.ArrowInvalid, OSError):
            self._fail(name, "is damaged")

    def read_parquet(self, name: str, columns: list[str] | None = None) -> pa.Table:
        """Read one of the folder's Parquet files."""
        return self.read(name, lambda content: pq.ParquetFile(content).read(columns))

    def read_arrow(self, name: str) -> pa.Table:
        """Read one of the folder's Arrow files."""

        def parse(content: pa.Buffer) -> pa.Table:
            table = pa.ipc.open_file(content).read_all()
            table.validate(full=self.manifest["files"].get(name) is None)
            return table

        return self.read(name, parse)

    def _fail(self, name: str, problem: str) -> NoReturn:
        self._require_unreplaced()
        remake = command(MADE_BY[self.manifest["raytrain"]])
        raise DamagedError(
            f"{self.path / name} {problem}; copy it again, or make {self.path} anew with {remake}"
        )

    def _require_unreplaced(self) -> None:
        manifest = self.path / layout.MANIFEST
        if not manifest.exists() or checksum(manifest.read_bytes()) != self.version:
            raise DamagedError(f"{self.path} was replaced or removed while it was in use")


def kind_of(folder: StoragePath) -> Kind | None:
    """Return which kind of finished folder this is, if any."""
    if not _has_manifest(folder):
        return None
    try:
        content = (folder / layout.MANIFEST).read_json()
        is_ours = content["raytrain"] in FORMATS and isinstance(content["format"], int)
        return content["raytrain"] if is_ours else None
    except (ValueError, KeyError, TypeError):
        return None


def _has_manifest(folder: StoragePath) -> bool:
    return folder.is_folder() and (folder / layout.MANIFEST).exists()


def _require_kind(folder: StoragePath, kind: Kind) -> None:
    found = kind_of(folder)
    if found == kind:
        return
    if found == "sweep" and kind == "run":
        problem = f"is a sweep, whose best run is {folder / layout.BEST_RUN}"
    elif found:
        problem = f"was made by {command(MADE_BY[found])}"
    elif layout.partial_folder(folder).exists() and not _has_manifest(folder):
        problem = "is not finished"
    elif folder.exists():
        problem = f"has no readable {layout.MANIFEST}"
    else:
        problem = "does not exist"
    raise RaytrainError(f"{folder} {problem}; this needs a folder made by {command(MADE_BY[kind])}")


def write_manifest(
    folder: StoragePath, kind: Kind, content: dict[str, Any], checksums: Mapping[str, int]
) -> None:
    """Mark a folder as finished, once all its other files are written.

    `checksums` are those that the files' writers already know. Every other file is read here.
    """

    def checksum_of(name: str) -> int:
        return checksums[name] if name in checksums else checksum((folder / name).read_bytes())

    names = sorted({*folder.file_names(), *checksums} - {layout.MANIFEST})
    with ThreadPoolExecutor(REQUESTS_AT_ONCE) as pool:
        files = dict(zip(names, pool.map(checksum_of, names), strict=True))
    header = {"raytrain": kind, "format": FORMATS[kind], "software": software_versions()}
    (folder / layout.MANIFEST).write_json(header | content | {"files": files})


def software_versions() -> dict[str, str | None]:
    """Return the versions of raytrain and of the libraries that its results depend on."""
    return {name: _version(name) for name in _SOFTWARE}


def _version(package: str) -> str | None:
    try:
        return version(package)
    except PackageNotFoundError:
        return None


def fingerprint(value: Any) -> str:
    """Return a short digest of anything that JSON can hold."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:16]
