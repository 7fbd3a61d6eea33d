"""Finds the files that a path, a folder, an archive or a glob stands for."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from fnmatch import fnmatchcase

from pyarrow import fs

from raytrain.data.readers.blobs import Blob
from raytrain.errors import RaytrainError, command
from raytrain.io.layout import PARTIAL
from raytrain.io.manifest import MADE_BY, kind_of
from raytrain.io.paths import PathLike, StoragePath
from raytrain.io.progress import say

_WILDCARD = re.compile(r"[*?\[]")
_HIDDEN = re.compile(r"[._]")
_DOCUMENT = re.compile(r"readme.*|licen[cs]e.*|.*\.(pdf|md|html|crc)", re.IGNORECASE)
_TAR = re.compile(r".*\.(tar|tgz|tar\.\w+)", re.IGNORECASE)
_YELP = re.compile(r"(yelp_\w+_)?(?P<kind>review|business)\.json(\.\w+)?")


@dataclass(frozen=True)
class FileGroup:
    """One file that the user named, or the files of one folder or archive."""

    name: str
    blobs: list[Blob]
    business: Blob | None = None
    """Yelp's business file, if the group is Yelp's download."""


def locate(where: PathLike) -> list[FileGroup]:
    """Return a group for the file or folder `where`, or for each match if it is a glob."""
    place = StoragePath.of(where)
    try:
        if not place.exists() and not _WILDCARD.search(str(where)):
            raise RaytrainError(f"{place} does not exist")
        groups = [_group_at(match) for match in expand_glob(place)]
    except OSError as error:
        raise RaytrainError(f"{place} cannot be opened: {error}") from None
    if not groups:
        raise RaytrainError(f"no file matches {place}")
    return groups


def expand_glob(where: PathLike) -> list[StoragePath]:
    """Return `where` itself if it exists, and otherwise the files and folders that it matches."""
    place = StoragePath.of(where)
    return [place] if place.exists() else _glob(place)


def _group_at(place: StoragePath) -> FileGroup:
    kind = kind_of(place)
    if kind:
        raise RaytrainError(
            f"{place} was made by {command(MADE_BY[kind])}; this needs files of reviews"
        )
    files = _walk(place) if place.is_folder() else [_blob(place, place.info())]
    return _group(str(place), (member for file in files for member in _unpack(file)))


def _blob(place: StoragePath, info: fs.FileInfo) -> Blob:
    if info.type != fs.FileType.File:
        raise RaytrainError(f"{place} is not a regular file; save what it gives to a file first")
    return Blob(place, info.size)


def _group(name: str, blobs: Iterable[Blob]) -> FileGroup:
    """Gather `blobs`, or of Yelp's download only the reviews and the businesses.

    That download is known by its names: its other files look like reviews, and take minutes to
    inflate.
    """
    seen: list[Blob] = []
    yelp: dict[str, Blob] = {}
    for blob in blobs:
        seen.append(blob)
        match = _YELP.fullmatch(blob.name)
        if match:
            yelp[match["kind"]] = blob
        if len(yelp) == 2:
            reviews = yelp["review"]
            say(f"{name} is Yelp's download: its reviews are read from {reviews.name} alone")
            return FileGroup(name, [reviews], yelp["business"])
    if not seen:
        raise RaytrainError(f"{name} holds no data files")
    return FileGroup(name, seen)


def _unpack(blob: Blob) -> Iterator[Blob]:
    """Yield the data files in an archive, or the blob itself if it is no archive."""
    if not blob.is_archive():
        yield blob
        return
    for entry in blob.entries():
        parts = [part for part in entry.members[-1].split("/") if part != "."]
        if parts[0] in ("[Content_Types].xml", "xl"):
            raise RaytrainError(f"{blob} is a spreadsheet or document; save it as CSV")
        if any(map(_HIDDEN.match, parts)) or _DOCUMENT.fullmatch(entry.name):
            continue
        # One level of nesting is opened, for Yelp's tar within a zip.
        if _TAR.fullmatch(entry.name) and not blob.members:
            yield from _unpack(entry)
        else:
            yield entry


def _walk(folder: StoragePath) -> Iterator[Blob]:
    """Yield the files under a folder by name, without documents and raytrain's own results."""
    listed = folder.filesystem.get_file_info(fs.FileSelector(folder.path))
    for info in sorted(listed, key=lambda info: info.base_name):
        if _HIDDEN.match(info.base_name) or _DOCUMENT.fullmatch(info.base_name):
            continue
        child = folder / info.base_name
        if info.type != fs.FileType.Directory:
            yield _blob(child, info)
        elif kind := kind_of(child):
            say(f"Not read: {child} was made by {command(MADE_BY[kind])}")
        elif _is_unfinished(child):
            say(f"Not read: {child} is unfinished work")
        else:
            yield from _walk(child)


def _is_unfinished(folder: StoragePath) -> bool:
    return folder.name.endswith(PARTIAL)


def _glob(pattern: StoragePath) -> list[StoragePath]:
    """Match as a shell does, but also on S3. `**` stands for any number of folders."""
    is_bucket = pattern.parent.address == "s3:/"
    if is_bucket or not _WILDCARD.search(pattern.address):
        return [pattern] if pattern.exists() else []
    folders = [place for place in _glob(pattern.parent) if place.is_folder()]
    if pattern.name == "**":
        return [inner for folder in folders for inner in _folders_under(folder)]
    children = [child for folder in folders for child in folder.children()]
    return [child for child in children if _matches(child.name, pattern.name)]


def _matches(name: str, pattern: str) -> bool:
    return name == pattern or (fnmatchcase(name, pattern) and not _HIDDEN.match(name))


def _folders_under(folder: StoragePath) -> Iterator[StoragePath]:
    """Yield `folder` and all that lie under it, without raytrain's own results."""
    yield folder
    for child in folder.children():
        if not child.is_folder() or _HIDDEN.match(child.name):
            continue
        if not kind_of(child) and not _is_unfinished(child):
            yield from _folders_under(child)
