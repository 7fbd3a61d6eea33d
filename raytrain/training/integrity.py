"""Noticing damage in the unfinished work that a command resumes from."""

from typing import Any

from raytrain.errors import DamagedError
from raytrain.io import progress
from raytrain.io.manifest import StoredFolder, fingerprint, kind_of
from raytrain.io.paths import StoragePath


def write_checked_json(file: StoragePath, content: Any) -> None:
    """Write `content` as JSON, with a digest of it."""
    file.write_json({"content": content, "fingerprint": fingerprint(content)})


def read_checked_json(file: StoragePath) -> Any:
    """Return what `write_checked_json` wrote, or raise ValueError if it is cut off or altered."""
    match file.read_json():
        case {"content": content, "fingerprint": digest} if digest == fingerprint(content):
            return content
    raise ValueError(f"{file} is damaged")


def is_reusable(folder: StoragePath) -> bool:
    """Return whether `folder` is a finished DATA or RUN with sound files."""
    kind = kind_of(folder)
    if kind is None:
        return False
    try:
        stored = StoredFolder.open(folder, kind)
        for name in stored.manifest["files"]:
            stored.read(name, len)
    except DamagedError:
        progress.say(f"Passing over {folder}, which is damaged")
        return False
    return True
