"""Files and folders, on a local disk or on S3."""

import json
import os
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq
from pyarrow import fs

from raytrain.errors import RaytrainError

S3 = "s3://"
_ATTEMPTS = 5  # With growing pauses: about ten seconds.
_COPIES_AT_ONCE = 8
_LARGEST_SERVER_COPY = 5 * 10**9  # Bytes.


class StorageError(RaytrainError):
    """Storage failed, which says nothing about the settings: the same work is worth repeating."""


@cache
def _s3(bucket: str, endpoint: str | None) -> fs.FileSystem:
    # Left without a region, the client would ask a cloud's metadata service for one.
    region = os.environ.get("AWS_REGION") or os.environ.get("AWS_DEFAULT_REGION") or "us-east-1"
    return fs.S3FileSystem(
        endpoint_override=endpoint,
        region=region if endpoint else fs.resolve_s3_region(bucket),
        connect_timeout=5,
        request_timeout=30,
        retry_strategy=fs.AwsStandardS3RetryStrategy(max_attempts=_ATTEMPTS),
    )


@contextmanager
def explained(doing: str) -> Iterator[None]:
    """Turn a failure of storage into "cannot `doing`: the reason"."""
    try:
        yield
    except OSError as error:
        raise StorageError(f"cannot {doing}: {error}") from None


@dataclass(frozen=True)
class StoragePath:
    """An absolute path or an s3:// address. It pickles as text, so tasks on other nodes can open it."""

    address: str

    @classmethod
    def of(cls, where: "PathLike") -> "StoragePath":
        if not isinstance(where, str | os.PathLike | StoragePath):
            raise RaytrainError(f"a path is needed here, not a {type(where).__name__}")
        text = where.address if isinstance(where, StoragePath) else os.fspath(where)
        if text.startswith(S3):
            return cls(text.rstrip("/"))
        if "://" in text:
            raise RaytrainError(f"{text}: only local paths and s3:// addresses are supported")
        return cls(str(Path(text).expanduser().resolve()))

    def __str__(self) -> str:
        return self.address

    def __truediv__(self, name: str) -> "StoragePath":
        return StoragePath(f"{self.address}/{name}")

    @property
    def is_local(self) -> bool:
        return not self.address.startswith(S3)

    @property
    def name(self) -> str:
        return self.address.rpartition("/")[2]

    @property
    def parent(self) -> "StoragePath":
        return StoragePath(self.address.rpartition("/")[0] or "/")

    @property
    def path(self) -> str:
        """The address as `filesystem` wants it."""
        return self.address.removeprefix(S3)

    @property
    def filesystem(self) -> fs.FileSystem:
        if self.is_local:
            return fs.LocalFileSystem(use_mmap=True)
        return _s3(self.path.partition("/")[0], os.environ.get("AWS_ENDPOINT_URL") or None)

    def info(self) -> fs.FileInfo:
        return self.filesystem.get_file_info(self.path)

    def exists(self) -> bool:
        return bool(self.info().type != fs.FileType.NotFound)

    def is_folder(self) -> bool:
        return bool(self.info().type == fs.FileType.Directory)

    def children(self) -> list["StoragePath"]:
        """What a folder holds, by name; nothing if it does not exist."""
        found = self.filesystem.get_file_info(fs.FileSelector(self.path, allow_not_found=True))
        return [self / name for name in sorted(info.base_name for info in found)]

    def files(self) -> dict["StoragePath", fs.FileInfo]:
        """The files in a folder, at any depth."""
        found = self.filesystem.get_file_info(
            fs.FileSelector(self.path, allow_not_found=True, recursive=True)
        )
        return {
            StoragePath(self.address + info.path.removeprefix(self.path)): info
            for info in found
            if info.is_file
        }

    def remove(self) -> None:
        with suppress(
            FileNotFoundError
        ):  # Some S3 servers go on showing a folder for a while after it is emptied.
            if self.is_folder():
                self.filesystem.delete_dir(self.path)
            elif self.exists():
                self.filesystem.delete_file(self.path)

    def open(self) -> pa.NativeFile:
        """The file's bytes, seekable."""
        return self.filesystem.open_input_file(self.path)

    def create(self) -> pa.NativeFile:
        """A stream to write the file, whose folder is made if need be."""
        if self.is_local:
            self.filesystem.create_dir(self.parent.path)
        return self.filesystem.open_output_stream(self.path, compression=None)

    def read_bytes(self) -> bytes:
        if (
            self.is_local
        ):  # Not mapped: if another process rewrote the file meanwhile, that would kill this one.
            return Path(self.path).read_bytes()
        with self.open() as file:
            return bytes(file.read())

    def write_bytes(self, content: bytes) -> None:
        with self.create() as file:
            file.write(content)

    def copy_to(self, target: "StoragePath", *, last: str = "") -> None:
        """Copy a file or a folder. The folder's file named `last` comes after everything else."""
        info = self.info()
        files = self.files() if info.type == fs.FileType.Directory else {self: info}

        def copy(file: StoragePath) -> None:
            twin = StoragePath(target.address + file.address.removeprefix(self.address))
            if (
                not file.is_local
                and not twin.is_local
                and (files[file].size or 0) < _LARGEST_SERVER_COPY
            ):
                twin.filesystem.copy_file(file.path, twin.path)
            else:
                with file.open() as source, twin.create() as sink:
                    sink.upload(source, buffer_size=1 << 24)

        with ThreadPoolExecutor(_COPIES_AT_ONCE) as pool:
            list(pool.map(copy, files.keys() - {self / last}))
        if self / last in files:
            copy(self / last)

    def read_json(self) -> Any:
        return json.loads(self.read_bytes())

    def write_json(self, value: Any) -> None:
        self.write_bytes(json.dumps(value, indent=2).encode())

    def read_parquet(self, columns: list[str] | None = None) -> pa.Table:
        with self.open() as file:
            return pq.ParquetFile(file).read(columns)

    def write_parquet(self, table: pa.Table) -> None:
        with self.create() as file:
            pq.write_table(table, file)


PathLike = str | os.PathLike[str] | StoragePath
