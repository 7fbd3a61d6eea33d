"""Downloads a public dump into a cache, and carries on where an earlier attempt stopped."""

import fcntl
import os
import re
import time
from http import HTTPStatus
from http.client import HTTPException
from pathlib import Path
from ssl import SSLError
from typing import BinaryIO
from urllib.error import HTTPError, URLError
from urllib.request import Request, urlopen

from raytrain.errors import RaytrainError
from raytrain.formats.blobs import Blob
from raytrain.formats.catalogue import look_up
from raytrain.progress import bar, say
from raytrain.storage import Place

RETRY_SECONDS = (1.0, 3.0)
_TIMEOUT_SECONDS = 30
_MEGABYTE = 1_000_000


def fetch(
    name: str, *, cache: str | os.PathLike[str] | None = None, mirror: str | None = None
) -> Path:
    """The path of the dump `name`, such as amazon2023/Video_Games, which is downloaded unless the cache has it.

    `mirror` (or RAYTRAIN_MIRROR) replaces the publisher's `https://host`. `cache` defaults to RAYTRAIN_CACHE, then to
    raytrain's folder in the user's cache.
    """
    dump = look_up(name)
    host = mirror or os.environ.get("RAYTRAIN_MIRROR") or dump.host
    if not re.match(r"https?://[^/]", host):
        raise RaytrainError(f"the mirror {host!r} must begin with http:// or https://")
    default = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache", "raytrain")
    folder = (
        Path(cache or os.environ.get("RAYTRAIN_CACHE") or default).expanduser().resolve()
        / dump.edition
    )
    target = folder / dump.path.rpartition("/")[2]
    try:
        if not target.exists():
            folder.mkdir(parents=True, exist_ok=True)
            _download(f"{host.rstrip('/')}/{dump.path}", target)
    except OSError as error:
        raise RaytrainError(
            f"cannot write to {folder}: {error}; free some space, or set RAYTRAIN_CACHE"
        ) from None
    return target


def _download(url: str, target: Path) -> None:
    draft, version = (
        target.with_name(f".{target.name}.{ending}") for ending in ("partial", "version")
    )
    with draft.open("ab") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise RaytrainError(
                f"another raytrain command is fetching {target}; wait for it"
            ) from None
        if target.exists():  # The other command has just finished.
            return
        say(f"Fetching {url}")
        _persist(url, file, version)
        file.flush()
        version.unlink(missing_ok=True)
        if not _is_whole_gzip(draft):
            draft.unlink()
            raise RaytrainError(
                f"what {url} sent is not a whole gzip file; check for a proxy's sign-in page, and fetch it again"
            )
        draft.replace(target)


def _persist(url: str, file: BinaryIO, version: Path) -> None:
    """Try again for as long as each attempt gets further, and a few times more."""
    failures, furthest = 0, file.tell()
    while (problem := _attempt(url, file, version)) is not None:
        failures = 0 if file.tell() > furthest else failures + 1
        furthest = max(furthest, file.tell())
        if failures > len(RETRY_SECONDS):
            resume = " to resume" if file.tell() else ""
            raise RaytrainError(
                f"cannot fetch {url}: {problem}; check the connection and repeat the command{resume}"
            )
        time.sleep(RETRY_SECONDS[failures - 1] if failures else 0)


def _attempt(url: str, file: BinaryIO, version: Path) -> str | None:
    """Append the rest of the file. Returns what went wrong, if another attempt may help."""
    headers = {"User-Agent": "raytrain"}
    if file.tell():
        headers["Range"] = f"bytes={file.tell()}-"
        if (
            version.exists() and version.read_text()
        ):  # If the file has changed since, the server sends it whole.
            headers["If-Range"] = version.read_text()
    try:
        with urlopen(Request(url, headers=headers), timeout=_TIMEOUT_SECONDS) as response:
            if response.status != HTTPStatus.PARTIAL_CONTENT:
                _restart(file)
                tag = response.headers.get("ETag", "")
                version.write_text(
                    tag if tag.startswith('"') else response.headers.get("Last-Modified", "")
                )
            total = None if response.length is None else file.tell() + response.length
            with bar("MB", total and total // _MEGABYTE) as update:
                while block := response.read1(_MEGABYTE):
                    file.write(block)
                    update(file.tell() // _MEGABYTE, "")
            return None if total in (None, file.tell()) else "the connection closed early"
    except HTTPError as error:
        error.close()
        if (
            error.code == HTTPStatus.REQUESTED_RANGE_NOT_SATISFIABLE
        ):  # There is no more; the check will tell.
            return None
        if (
            error.code < HTTPStatus.INTERNAL_SERVER_ERROR
            and error.code != HTTPStatus.TOO_MANY_REQUESTS
        ):
            raise RaytrainError(
                f"cannot fetch {url}: {error}; if it has moved, set RAYTRAIN_MIRROR or download it by hand"
            ) from None
        return str(error)
    except (URLError, HTTPException, ConnectionError, TimeoutError, SSLError) as error:
        return str(getattr(error, "reason", error))


def _restart(file: BinaryIO) -> None:
    file.truncate(0)
    file.seek(0)


def _is_whole_gzip(path: Path) -> bool:
    """Inflates the file, so that its checksum vouches for a download that may have been joined from parts."""
    say("Checking the download")
    blob = Blob(Place.of(path), path.stat().st_size)
    try:
        with blob.open() as stream:
            while stream.read(_MEGABYTE):
                pass
        return blob.head(1).is_packed
    except RaytrainError:
        return False
