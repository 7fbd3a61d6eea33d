"""A file's bytes, out of whatever compression and archives it came in."""

import io
import re
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

import pyarrow as pa

from raytrain.errors import RaytrainError
from raytrain.storage import Place

_BUFFER_BYTES = 1 << 16
_CODECS = {b"\x1f\x8b\x08": "gzip", b"\x28\xb5\x2f\xfd": "zstd", b"\x50\x2a\x4d\x18": "zstd"} | {
    b"BZh%d%s" % (level, block): "bz2" for level in range(1, 10) for block in (b"1AY", b"\x17rE")
}
_MAC_LINE = re.compile(rb"[\t -\xff]+\r+[^\n\r]")
_DAMAGE = (OSError, EOFError, zlib.error, tarfile.TarError, zipfile.BadZipFile, pa.ArrowInvalid)


@dataclass(frozen=True)
class Head:
    """The first bytes of a blob, once inflated."""

    data: bytes
    size: int
    is_packed: bool


@dataclass(frozen=True)
class Blob:
    """A file, or a member of an archive. `members` is the way in: Yelp's reviews are in a tar within a zip."""

    place: Place
    stored_size: int
    members: tuple[str, ...] = ()

    def __str__(self) -> str:
        return "/".join((str(self.place), *self.members))

    @property
    def name(self) -> str:
        return str(self).rpartition("/")[2]

    @contextmanager
    def stored(self) -> Iterator[pa.NativeFile]:
        """The outermost file as it is stored, seekable."""
        try:
            # Pages of a memory map would count as this process's memory until the whole file had been read.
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
    def open(self) -> Iterator[io.BufferedReader]:
        with self._member() as stream:
            yield _inflated(stream)

    def head(self, length: int) -> Head:
        with self._member() as stream:
            inflated = _inflated(stream)
            data = inflated.read(length)
            size = (
                len(data)
                if len(data) < length
                else round(self.stored_size * length / stream.tell())
            )
            return Head(data, size, is_packed=inflated is not stream or bool(self.members))

    def entries(self) -> Iterator["Blob"]:
        """The files in this archive, lazily, because listing a compressed tar means inflating it."""
        with self.open() as stream, ExitStack() as stack:
            for name, size, _ in _entries(stream, stack):
                yield Blob(self.place, size, (*self.members, name))

    def is_archive(self) -> bool:
        with self.open() as stream:
            start = stream.peek(512)
            return start[257:263] in (b"ustar\0", b"ustar ") or (
                _is_zip(start) and stream.seekable()
            )

    @contextmanager
    def _member(self) -> Iterator[io.BufferedReader]:
        with self.stored() as file, ExitStack() as stack:
            stream = _buffered(file)
            for member in self.members:
                entries = _entries(_inflated(stream), stack)
                extract = next(extract for name, _, extract in entries if name == member)
                try:
                    stream = _buffered(extract())
                except (
                    RuntimeError
                ) as error:  # zipfile's word for a password, or a method that it lacks.
                    raise RaytrainError(
                        f"{self} cannot be unpacked ({error}); unpack it first"
                    ) from None
            yield stream


def _is_zip(start: bytes) -> bool:
    return start.startswith(b"PK\x03\x04")


def _entries(
    stream: io.BufferedReader, stack: ExitStack
) -> Iterator[tuple[str, int, Callable[[], Any]]]:
    if _is_zip(stream.peek(4)):
        archive = stack.enter_context(zipfile.ZipFile(stream))
        for info in archive.infolist():
            if not info.is_dir():
                yield info.filename, info.file_size, partial(archive.open, info)
    else:
        # Mode "r:" would go back, which an inflated stream cannot; "r|" would read through a plain tar's members.
        mode: Any = "r:" if stream.seekable() else "r|"
        tar = stack.enter_context(tarfile.open(fileobj=stream, mode=mode, bufsize=_BUFFER_BYTES))  # noqa: SIM115
        for entry in tar:
            if entry.isfile():
                yield entry.name, entry.size, partial(tar.extractfile, entry)


def _inflated(stream: io.BufferedReader) -> io.BufferedReader:
    # By content, not by ending: Yelp's .tar is compressed, and browsers inflate a .gz without renaming it.
    start = stream.peek(8)
    codec = next((codec for magic, codec in _CODECS.items() if start.startswith(magic)), None)
    if codec:
        stream = _buffered(pa.CompressedInputStream(pa.PythonFile(stream, mode="r"), codec))
    return (
        io.BufferedReader(_MacLines(stream), _BUFFER_BYTES)
        if _MAC_LINE.match(stream.peek(1))
        else stream
    )


class _Raw(io.RawIOBase):
    """Arrow's files and archives' members behind one interface. Only Arrow's plain files can seek."""

    def __init__(self, file: Any) -> None:
        self._file, self._position = file, 0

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


class _MacLines(_Raw):
    """Excel's "CSV (Macintosh)", whose lines end in a lone carriage return."""

    def readinto(self, buffer: Any) -> int:
        count = super().readinto(buffer)
        buffer[:count] = bytes(buffer[:count]).replace(b"\r", b"\n")
        return count


def _buffered(file: Any) -> io.BufferedReader:
    return io.BufferedReader(_Raw(file), _BUFFER_BYTES)
