"""Downloads a public dump into a cache, and resumes where an earlier attempt stopped."""

import fcntl
import os
import re
import time
from http import HTTPStatus
from http.client import HTTPException, HTTPResponse
from pathlib import Path
from ssl import SSLError
from typing import BinaryIO
from urllib.error import HTTPError, URLError
from urllib.request import Request, urlopen

from raytrain.config import checks_types
from raytrain.data.downloads.catalogue import look_up
from raytrain.data.readers.blobs import Blob
from raytrain.errors import RaytrainError
from raytrain.io.paths import StoragePath
from raytrain.io.progress import bar, say

RETRY_SECONDS = (1.0, 3.0)
_TIMEOUT_SECONDS = 30
_MEGABYTE = 1_000_000


@checks_types
def fetch(
    name: str, *, cache: str | os.PathLike[str] | None = None, mirror: str | None = None
) -> Path:
    """Download a dump, such as amazon2023/Video_Games, unless it is cached, and return its path.

    `mirror` (or RAYTRAIN_MIRROR) replaces the publisher's `https://host`. `cache` defaults to
    RAYTRAIN_CACHE, then to raytrain's folder in the user's cache.
    """
    dump = look_up(name)
    host = mirror or os.environ.get("RAYTRAIN_MIRROR") or dump.host
    if not re.match(r"https?://[^/]", host):
        raise RaytrainError(f"the mirror {host!r} must begin with http:// or https://")
    folder = _cache_folder(cache) / dump.edition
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


def _cache_folder(cache: str | os.PathLike[str] | None) -> Path:
    default = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache", "raytrain")
    chosen = cache or os.environ.get("RAYTRAIN_CACHE") or default
    return Path(chosen).expanduser().resolve()


def _download(url: str, target: Path) -> None:
    """Download into a hidden file beside `target`, and rename it once it is known to be whole."""
    partial = target.with_name(f".{target.name}.partial")
    # Holds the ETag or the date of the file that the partial download is a part of.
    version_file = target.with_name(f".{target.name}.version")
    with partial.open("ab") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise RaytrainError(
                f"another raytrain command is fetching {target}; wait for it"
            ) from None
        if target.exists():  # The other command has just finished.
            return
        say(f"Fetching {url}")
        _download_with_retries(url, file, version_file)
        file.flush()
        version_file.unlink(missing_ok=True)
        if not _is_whole_gzip(partial):
            partial.unlink()
            raise RaytrainError(
                f"what {url} sent is not a whole gzip file; check for a proxy's sign-in page, "
                "and fetch it again"
            )
        partial.replace(target)


def _download_with_retries(url: str, file: BinaryIO, version_file: Path) -> None:
    """Try again for as long as each attempt gets further, and a few times more."""
    failures = 0
    furthest = file.tell()
    while True:
        problem = _attempt(url, file, version_file)
        if problem is None:
            return
        if file.tell() > furthest:
            furthest = file.tell()
            failures = 0
            continue
        if failures == len(RETRY_SECONDS):
            resume = " to resume" if file.tell() else ""
            raise RaytrainError(
                f"cannot fetch {url}: {problem}; check the connection and repeat the "
                f"command{resume}"
            )
        time.sleep(RETRY_SECONDS[failures])
        failures += 1


def _attempt(url: str, file: BinaryIO, version_file: Path) -> str | None:
    """Append the rest of the download. Return what went wrong, if another attempt may help."""
    request = Request(url, headers=_request_headers(file.tell(), version_file))
    try:
        with urlopen(request, timeout=_TIMEOUT_SECONDS) as response:
            return _receive(response, file, version_file)
    except HTTPError as error:
        error.close()
        if error.code == HTTPStatus.REQUESTED_RANGE_NOT_SATISFIABLE:
            return None  # There is no more to fetch, and the checksum will tell if it is whole.
        is_server_error = error.code >= HTTPStatus.INTERNAL_SERVER_ERROR
        if is_server_error or error.code == HTTPStatus.TOO_MANY_REQUESTS:
            return str(error)
        raise RaytrainError(
            f"cannot fetch {url}: {error}; if it has moved, set RAYTRAIN_MIRROR or download it "
            "by hand"
        ) from None
    except (URLError, HTTPException, ConnectionError, TimeoutError, SSLError) as error:
        return str(getattr(error, "reason", error))


def _request_headers(received_bytes: int, version_file: Path) -> dict[str, str]:
    headers = {"User-Agent": "raytrain"}
    if not received_bytes:
        return headers
    headers["Range"] = f"bytes={received_bytes}-"
    version = version_file.read_text() if version_file.exists() else ""
    if version:
        headers["If-Range"] = version  # If the file has changed since, the server sends it whole.
    return headers


def _receive(response: HTTPResponse, file: BinaryIO, version_file: Path) -> str | None:
    """Write the response's body to `file`. Return the problem if it ends early."""
    if response.status != HTTPStatus.PARTIAL_CONTENT:
        file.truncate(0)
        file.seek(0)
        etag = response.headers.get("ETag", "")
        is_strong = etag.startswith('"')  # If-Range takes no weak ETag.
        version_file.write_text(etag if is_strong else response.headers.get("Last-Modified", ""))
    total_bytes = None if response.length is None else file.tell() + response.length
    total_megabytes = None if total_bytes is None else total_bytes // _MEGABYTE
    with bar("MB", total_megabytes) as update:
        while block := response.read1(_MEGABYTE):
            file.write(block)
            update(file.tell() // _MEGABYTE, "")
    if total_bytes is not None and file.tell() != total_bytes:
        return "the connection closed early"
    return None


def _is_whole_gzip(path: Path) -> bool:
    """Inflate the file, so that its checksum vouches for a download that was joined from parts."""
    say("Checking the download")
    blob = Blob(StoragePath.of(path), path.stat().st_size)
    try:
        with blob.open() as stream:
            while stream.read(_MEGABYTE):
                pass
        return blob.head(1).is_packed
    except RaytrainError:
        return False
