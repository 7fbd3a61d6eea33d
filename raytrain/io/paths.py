"""Files and folders, on a local disk or on S3."""

import json
import os
import secrets
import zlib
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

from raytrain.errors import DamagedError, RaytrainError, StorageError

S3 = "s3://"
REQUESTS_AT_ONCE = 8
_ATTEMPTS = 5  # With growing pauses: about ten seconds.
_LARGEST_SERVER_COPY = 5 * 10**9  # Bytes.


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
def storage_errors(doing: str) -> Iterator[None]:
    """Turn a failure of storage into a StorageError that says "cannot `doing`: the reason"."""
    try:
        yield
    except OSError as error:
        raise StorageError(f"cannot {doing}: {error}") from None


@dataclass(frozen=True)
class StoragePath:
    """An absolute path or an s3:// address. It pickles as text, so other nodes can open it."""

    address: str

    @classmethod
    def of(cls, where: "PathLike") -> "StoragePath":
        """Check and resolve a path that a user gave."""
        if isinstance(where, StoragePath):
            return where
        if not isinstance(where, str | os.PathLike):
            raise RaytrainError(f"a path is needed here, not a {type(where).__name__}")
        text = os.fsdecode(where)
        if text.encode(errors="replace").decode() != text or "\0" in text:
            raise RaytrainError(f"the path {text} is not valid text; rename it")
        scheme, is_address, rest = text.partition("://")
        if not is_address:
            try:
                return cls(str(Path(text).expanduser().resolve()))
            except UnicodeEncodeError:
                raise RaytrainError(
                    f"this locale cannot spell the path {text!a}; set PYTHONUTF8=1"
                ) from None
        # Such addresses can hold a key or a signature, so neither message repeats them.
        if not text.startswith(S3):
            raise RaytrainError(f"only local paths and s3:// addresses work, not {scheme}://")
        if {":", "@"} & set(rest.partition("/")[0]):
            raise RaytrainError(
                "an s3:// address may not hold keys; set AWS_ACCESS_KEY_ID and "
                "AWS_SECRET_ACCESS_KEY, and AWS_ENDPOINT_URL for another server"
            )
        return cls(text.rstrip("/"))

    def __str__(self) -> str:
        return self.address

    def __truediv__(self, name: str) -> "StoragePath":
        return StoragePath(f"{self.address}/{name}")

    @property
    def is_local(self) -> bool:
        """Whether this is on a mounted disk, and not on S3."""
        return not self.address.startswith(S3)

    @property
    def name(self) -> str:
        """The last part of the path."""
        return self.address.rpartition("/")[2]

    @property
    def parent(self) -> "StoragePath":
        """The folder that holds this path."""
        return StoragePath(self.address.rpartition("/")[0] or "/")

    @property
    def path(self) -> str:
        """The address as `filesystem` wants it."""
        return self.address.removeprefix(S3)

    @property
    def filesystem(self) -> fs.FileSystem:
        """Arrow's filesystem for this path. Local files are memory-mapped."""
        if self.is_local:
            return fs.LocalFileSystem(use_mmap=True)
        bucket = self.path.partition("/")[0]
        return _s3(bucket, os.environ.get("AWS_ENDPOINT_URL") or None)

    def info(self) -> fs.FileInfo:
        """Return the type, size and time of whatever is at this path."""
        return self.filesystem.get_file_info(self.path)

    def exists(self) -> bool:
        """Return whether there is a file or a folder at this path."""
        return bool(self.info().type != fs.FileType.NotFound)

    def is_folder(self) -> bool:
        """Return whether there is a folder at this path."""
        return bool(self.info().type == fs.FileType.Directory)

    def children(self) -> list["StoragePath"]:
        """List what a folder holds, in order of name. A missing folder holds nothing."""
        found = self.filesystem.get_file_info(fs.FileSelector(self.path, allow_not_found=True))
        return [self / name for name in sorted(info.base_name for info in found)]

    def files(self) -> dict["StoragePath", fs.FileInfo]:
        """List the files in a folder, at any depth."""
        selector = fs.FileSelector(self.path, allow_not_found=True, recursive=True)
        return {
            StoragePath(self.address + info.path.removeprefix(self.path)): info
            for info in self.filesystem.get_file_info(selector)
            if info.is_file
        }

    def file_names(self) -> list[str]:
        """List the files in a folder, at any depth, by their paths within it."""
        return sorted(file.address.removeprefix(f"{self}/") for file in self.files())

    def remove(self) -> None:
        """Remove a file, or a folder with all that it holds, if it exists."""
        # Some S3 servers go on showing a folder for a while after it is emptied.
        with suppress(FileNotFoundError):
            if self.is_folder():
                self.filesystem.delete_dir(self.path)
            elif self.exists():
                self.filesystem.delete_file(self.path)

    def open(self) -> pa.NativeFile:
        """Open the file for reading. It can seek."""
        return self.filesystem.open_input_file(self.path)

    def create(self) -> pa.NativeFile:
        """Open the file for writing, and make its folder if need be."""
        if self.is_local:
            self.filesystem.create_dir(self.parent.path)
        return self.filesystem.open_output_stream(self.path, compression=None)

    @contextmanager
    def create_atomically(self) -> Iterator[pa.NativeFile]:
        """Like `create`, but the file appears, or replaces an earlier one, only when whole."""
        draft = self.parent / f".{secrets.token_hex(8)}.partial"
        try:
            with draft.create() as file:
                yield file
            self.filesystem.move(draft.path, self.path)
        finally:
            with suppress(OSError):
                draft.remove()

    def read_bytes(self) -> bytes:
        """Read the whole file."""
        if self.is_local:
            # Not mapped: if another process shortened the file meanwhile, that would kill this one.
            return Path(self.path).read_bytes()
        with self.open() as file:
            return bytes(file.read())

    def write_bytes(self, content: bytes | pa.Buffer) -> int:
        """Write the whole file, and return its checksum."""
        with self.create() as file:
            file.write(content)
        return checksum(content)

    def copy_to(self, target: "StoragePath") -> None:
        """Copy a file, or a folder with all that it holds."""
        info = self.info()
        files = self.files() if info.type == fs.FileType.Directory else {self: info}

        def copy(file: StoragePath) -> None:
            twin = StoragePath(target.address + file.address.removeprefix(self.address))
            within_s3 = not file.is_local and not twin.is_local
            if within_s3 and (files[file].size or 0) < _LARGEST_SERVER_COPY:
                twin.filesystem.copy_file(file.path, twin.path)
                return
            with file.open() as source, twin.create() as sink:
                sink.upload(source, buffer_size=1 << 24)

        with ThreadPoolExecutor(REQUESTS_AT_ONCE) as pool:
            list(pool.map(copy, files))

    def read_json(self) -> Any:
        """Read the file as JSON."""
        return json.loads(self.read_bytes())

    def write_json(self, value: Any) -> None:
        """Write `value` as JSON."""
        self.write_bytes(json.dumps(value, indent=2).encode())

    def read_parquet(self, columns: list[str] | None = None) -> pa.Table:
        """Read the file as Parquet."""
        with self.open() as file:
            try:
                return pq.ParquetFile(file).read(columns)
            except pa.ArrowInvalid:
                raise DamagedError(f"{self} is damaged") from None

    def write_parquet(self, table: pa.Table) -> int:
        """Write `table` as Parquet, and return the file's checksum."""
        content = pa.BufferOutputStream()
        pq.write_table(table, content)
        return self.write_bytes(content.getvalue())

    def write_arrow(self, table: pa.Table) -> int:
        """Write `table` as an Arrow IPC file, and return the file's checksum."""
        content = pa.BufferOutputStream()
        with pa.ipc.new_file(content, table.schema) as writer:
            writer.write_table(table)
        return self.write_bytes(content.getvalue())


PathLike = str | os.PathLike[str] | StoragePath


def checksum(content: bytes | pa.Buffer) -> int:
    """Return the checksum that manifests record for a file with this content."""
    return zlib.crc32(content)
