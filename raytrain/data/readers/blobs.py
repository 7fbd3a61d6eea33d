"""Reads a file's bytes out of whatever compression, archives and encoding it came in."""

import io
import os
import re
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import pyarrow as pa
from isal import isal_zlib

from raytrain.data.readers import inflating
from raytrain.errors import RaytrainError, argument
from raytrain.io.paths import StoragePath

_BUFFER_BYTES = 1 << 16

# Each compression, by the bytes that its files start with.
_COMPRESSIONS = {
    "gzip": re.compile(rb"\x1f\x8b\x08"),
    "zstd": re.compile(rb"\x28\xb5\x2f\xfd|\x50\x2a\x4d\x18"),
    "bz2": re.compile(rb"BZh[1-9](1AY|\x17rE)"),
}
_TAR_MAGIC = (b"ustar\0", b"ustar ")
_LINE_ENDING_IN_CR = re.compile(rb"\r*[\t -\xff]+\r+[^\n\r]")
_DAMAGE: tuple[Any, ...] = (
    OSError,
    EOFError,
    zlib.error,
    isal_zlib.error,
    tarfile.TarError,
    zipfile.BadZipFile,
    pa.ArrowInvalid,
)


@dataclass(frozen=True)
class Head:
    """The first bytes of a blob, as `Blob.open` gives them."""

    data: bytes
    size: int
    """An estimate of the whole blob's size, once inflated."""
    is_packed: bool
    """Whether the bytes differ from those stored, so that they must be read from the start."""


@dataclass(frozen=True)
class Blob:
    """A file, or a member of an archive."""

    place: StoragePath
    stored_size: int
    members: tuple[str, ...] = ()
    """The path through nested archives: Yelp's reviews are in a tar within a zip."""
    encoding: str | None = None
    """The codec from which `open` converts text to UTF-8. None leaves the bytes as they are."""

    def __str__(self) -> str:
        return "/".join((str(self.place), *self.members))

    @property
    def name(self) -> str:
        """The last part of the path."""
        return str(self).rpartition("/")[2]

    def identity(self) -> str:
        """Return the path with its file's size, and its times or its tag on S3."""
        with self.stored() as file:
            if not self.place.is_local:
                tag = file.metadata().get("ETag")
                return f"{self} {file.size()} {tag} {self.place.info().mtime_ns}"
            # A copy can keep the time of modification, but not the time of the last change.
            status = os.fstat(file.fileno())
            return f"{self} {status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"

    def with_encoding(self, encoding: str | None) -> "Blob":
        """Return this blob as text in `encoding`. UTF-8 needs no conversion."""
        return replace(self, encoding=None if encoding == "utf-8" else encoding)

    @contextmanager
    def stored(self) -> Iterator[pa.NativeFile]:
        """Open the outermost file as it is stored, seekable. Read errors become RaytrainError."""
        try:
            # Not a memory map, whose pages would count as this process's until the file is closed.
            file = pa.OSFile(self.place.path) if self.place.is_local else self.place.open()
        except OSError as error:
            raise RaytrainError(f"{self.place} cannot be opened: {error}") from None
        try:
            with file:
                yield file
        except _DAMAGE as error:
            raise RaytrainError(
                f"{self} is cut short or damaged ({error}); download or copy it again"
            ) from None

    @contextmanager
    def open(self, threads: int = 1) -> Iterator[io.BufferedReader]:
        """Open the blob's content: inflated, converted from `encoding`, and with LF for lone CR.

        A gzip file that is in no archive may be inflated on so many threads.
        """
        with self._open_member() as stream, ExitStack() as stack:
            is_gzip_file = stream.seekable() and _COMPRESSIONS["gzip"].match(stream.peek(8))
            if is_gzip_file and threads >= inflating.PARALLEL_FROM_THREADS:
                inflated = stack.enter_context(inflating.inflate_in_parallel(stream, threads))
                stream = _buffered(inflated)
            yield _content(stream, self.encoding)

    def head(self, length: int) -> Head:
        """Read the first `length` bytes of the content."""
        with self._open_member() as stream:
            content = _content(stream, self.encoding)
            data = content.read(length)
            size = len(data)
            if size == length:
                size = round(self.stored_size * length / stream.tell())
            return Head(data, size, is_packed=content is not stream or bool(self.members))

    def entries(self) -> Iterator["Blob"]:
        """Yield the files in this archive, lazily, because listing a compressed tar inflates it."""
        with self.open() as stream, ExitStack() as stack:
            for entry in _entries(stream, stack):
                yield Blob(self.place, entry.size, (*self.members, entry.name))

    def is_archive(self) -> bool:
        """Return whether the content is a tar, or a zip that can be read in place."""
        with self.open() as stream:
            start = stream.peek(512)
            is_tar = start[257:263] in _TAR_MAGIC
            return is_tar or (_is_zip(start) and stream.seekable())

    @contextmanager
    def _open_member(self) -> Iterator[io.BufferedReader]:
        with self.stored() as file, ExitStack() as stack:
            stream = _buffered(file)
            for member in self.members:
                entries = _entries(_content(stream), stack)
                entry = next(entry for entry in entries if entry.name == member)
                try:
                    stream = _buffered(entry.open())
                except RuntimeError as error:  # zipfile lacks the password or the method.
                    raise RaytrainError(
                        f"{self} cannot be unpacked ({error}); unpack it first"
                    ) from None
            try:
                yield stream
            except UnicodeError as error:
                if self.encoding is None:
                    raise
                raise self._wrong_encoding(error) from None

    def _wrong_encoding(self, error: UnicodeError) -> RaytrainError:
        detail = str(error)
        if isinstance(error, UnicodeDecodeError):
            detail = f"it holds {error.object[max(0, error.start - 20) : error.start + 20]!r}"
        return RaytrainError(
            f"{self} cannot be read with {argument('encoding', self.encoding)} ({detail}); "
            "give the encoding that it was saved in, or none for UTF-8"
        )


class _Entry(NamedTuple):
    """A file in an archive."""

    name: str
    size: int
    open: Callable[[], Any]


def _is_zip(start: bytes) -> bool:
    return start.startswith(b"PK\x03\x04")


def _entries(stream: io.BufferedReader, stack: ExitStack) -> Iterator[_Entry]:
    """Yield the files of a zip or a tar, which stays open until `stack` closes."""
    if _is_zip(stream.peek(4)):
        archive = stack.enter_context(zipfile.ZipFile(stream))
        for info in archive.infolist():
            if not info.is_dir():
                yield _Entry(info.filename, info.file_size, partial(archive.open, info))
        return
    # Mode "r:" seeks, which an inflated stream cannot. "r|" reads through every member instead.
    mode: Any = "r:" if stream.seekable() else "r|"
    tar = tarfile.open(fileobj=stream, mode=mode, bufsize=_BUFFER_BYTES)  # noqa: SIM115
    stack.enter_context(tar)
    for member in tar:
        if member.isfile():
            yield _Entry(member.name, member.size, partial(tar.extractfile, member))


def _content(stream: io.BufferedReader, encoding: str | None = None) -> io.BufferedReader:
    """Wrap `stream` in what it needs to be read as text, or return it if it needs nothing."""
    # Endings mislead: Yelp's .tar is compressed, and browsers inflate a .gz without renaming it.
    start = stream.peek(8)
    for compression, magic in _COMPRESSIONS.items():
        if magic.match(start):
            stream = _buffered(_inflated(stream, compression))
    if encoding:
        stream = _buffered(pa.transcoding_input_stream(_as_arrow(stream), encoding, "utf-8"))
    if _LINE_ENDING_IN_CR.match(stream.peek(1)):
        stream = io.BufferedReader(_CarriageReturnReader(stream), _BUFFER_BYTES)
    return stream


def _inflated(stream: io.BufferedReader, compression: str) -> Any:
    if compression == "gzip":
        return inflating.inflate(stream)
    return pa.CompressedInputStream(_as_arrow(stream), compression)


class _RawReader(io.RawIOBase):
    """Adapts Arrow's files and archives' members to `io`. Only Arrow's plain files can seek."""

    def __init__(self, file: Any) -> None:
        self._file = file
        self._position = 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return isinstance(self._file, pa.NativeFile) and self._file.seekable()

    def readinto(self, buffer: Any) -> int:
        count: int = self._file.readinto(buffer)
        self._position += count
        return count

    def seek(self, offset: int, whence: int = 0) -> int:
        self._position = self._file.seek(offset, whence)
        return self._position

    def tell(self) -> int:
        return self._position


class _CarriageReturnReader(_RawReader):
    """Turns CR into LF, for Excel's "CSV (Macintosh)", whose lines end in a lone CR."""

    def readinto(self, buffer: Any) -> int:
        count = super().readinto(buffer)
        buffer[:count] = bytes(buffer[:count]).replace(b"\r", b"\n")
        return count


def _buffered(file: Any) -> io.BufferedReader:
    return io.BufferedReader(_RawReader(file), _BUFFER_BYTES)


def _as_arrow(stream: io.BufferedReader) -> pa.NativeFile:
    return pa.PythonFile(stream, mode="r")
