"""From what a user typed to the files that it means."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from fnmatch import fnmatchcase

from pyarrow import fs

from raytrain.errors import RaytrainError
from raytrain.folders import MADE_BY, kind_of
from raytrain.formats.blobs import Blob
from raytrain.progress import say
from raytrain.storage import Place, PlaceLike

_WILDCARD = re.compile(r"[*?\[]")
_HIDDEN = re.compile(r"[._]")
_DOCUMENT = re.compile(r"readme.*|licen[cs]e.*|.*\.(pdf|md|html|crc)", re.IGNORECASE)
_TAR = re.compile(r".*\.(tar|tgz|tar\.\w+)", re.IGNORECASE)
_YELP = re.compile(r"(yelp_\w+_)?(review|business)\.json(\.\w+)?")


@dataclass(frozen=True)
class Found:
    """One file that the user named, or the files of one folder or archive."""

    name: str
    blobs: list[Blob]
    business: Blob | None = None


def locate(where: PlaceLike) -> list[Found]:
    place = Place.of(where)
    try:
        if place.exists():
            return [_find(place)]
        if not _WILDCARD.search(str(where)):
            raise RaytrainError(f"{place} does not exist")
        matches = [_find(match) for match in _glob(place)]
    except OSError as error:
        raise RaytrainError(f"{place} cannot be opened: {error}") from None
    if not matches:
        raise RaytrainError(f"no file matches {place}")
    return matches


def _find(place: Place) -> Found:
    if kind := kind_of(place):
        raise RaytrainError(
            f"{place} was made by `raytrain {MADE_BY[kind]}`; this needs files of reviews"
        )
    if place.is_folder():
        return _collect(str(place), (inner for blob in _walk(place) for inner in _unpack(blob)))
    return _collect(str(place), _unpack(_blob(place, place.info())))


def _blob(place: Place, info: fs.FileInfo) -> Blob:
    if info.type != fs.FileType.File:
        raise RaytrainError(f"{place} is not a regular file; save what it gives to a file first")
    return Blob(place, info.size)


def _collect(name: str, blobs: Iterable[Blob]) -> Found:
    """Yelp's download is known by its names: its other files look like reviews, and take minutes to inflate."""
    seen: list[Blob] = []
    yelp: dict[str, Blob] = {}
    for blob in blobs:
        seen.append(blob)
        if match := _YELP.fullmatch(blob.name):
            yelp[match[2]] = blob
        if len(yelp) == 2:
            say(f"{name} is Yelp's download: its reviews are read from {yelp['review'].name} alone")
            return Found(name, [yelp["review"]], yelp["business"])
    if not seen:
        raise RaytrainError(f"{name} holds no data files")
    return Found(name, seen)


def _unpack(blob: Blob) -> Iterator[Blob]:
    if not blob.is_archive():
        yield blob
        return
    for entry in blob.entries():
        parts = [part for part in entry.members[-1].split("/") if part != "."]
        if parts[0] in ("[Content_Types].xml", "xl"):
            raise RaytrainError(f"{blob} is a spreadsheet or document; save it as CSV")
        if any(map(_HIDDEN.match, parts)) or _DOCUMENT.fullmatch(entry.name):
            continue
        yield from _unpack(entry) if _TAR.fullmatch(entry.name) and not blob.members else [entry]


def _walk(folder: Place) -> Iterator[Blob]:
    listed = folder.filesystem.get_file_info(fs.FileSelector(folder.path))
    for info in sorted(listed, key=lambda info: info.base_name):
        if not _HIDDEN.match(info.base_name) and not _DOCUMENT.fullmatch(info.base_name):
            child = folder / info.base_name
            yield from _walk(child) if info.type == fs.FileType.Directory else [_blob(child, info)]


def _glob(pattern: Place) -> list[Place]:
    """Like a shell's, but also on S3. `**` stands for any number of folders."""
    if not _WILDCARD.search(pattern.address) or pattern.parent.address == "s3:/":
        return [pattern] if pattern.exists() else []
    folders = [place for place in _glob(pattern.parent) if place.is_folder()]
    if pattern.name == "**":
        return [inner for folder in folders for inner in _folders_under(folder)]
    return [
        child
        for folder in folders
        for child in folder.children()
        if child.name == pattern.name
        or (fnmatchcase(child.name, pattern.name) and not _HIDDEN.match(child.name))
    ]


def _folders_under(folder: Place) -> Iterator[Place]:
    yield folder
    for child in folder.children():
        if child.is_folder() and not _HIDDEN.match(child.name):
            yield from _folders_under(child)
