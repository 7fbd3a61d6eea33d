"""Bringing the manifest of an earlier format up to date, in memory. No stored file is changed."""

import re
from typing import Any

from raytrain.io.paths import StoragePath

_SHARED_FILES = r"items\.parquet|lexicon/(vocabulary|polarity|aspects)\.parquet"
_EVENTS = r"events\.out\.tfevents\.0"
_BUCKET = r"bucket-\d{5}"
_RUN_FILES = (
    rf"{_SHARED_FILES}|history\.parquet|tensorboard/{_EVENTS}"
    rf"|(users|test)/{_BUCKET}\.parquet|weights/({_BUCKET}|shared)\.safetensors"
)
_DATA_FILES = (
    rf"{_SHARED_FILES}|skipped\.parquet|held-out/items\.parquet"
    rf"|reviews/{_BUCKET}\.parquet|(shards|held-out)/{_BUCKET}\.arrow"
)


def upgrade(manifest: dict[str, Any], folder: StoragePath) -> dict[str, Any]:
    """Return the manifest of `folder` with the keys that today's format has."""
    if manifest["format"] == 1:
        manifest = _from_format_1(manifest, folder)
    return manifest


def _from_format_1(manifest: dict[str, Any], folder: StoragePath) -> dict[str, Any]:
    """Format 1 has no list of files and no task, and checksums for a run's weights alone."""
    pattern = _format_1_files(manifest)
    files = dict.fromkeys(name for name in folder.file_names() if pattern.fullmatch(name))
    for name, checksum in manifest.get("checksums", {}).items():
        files[f"weights/{name}"] = checksum
    task = {} if manifest["raytrain"] == "data" else {"task": "rating"}
    return manifest | task | {"files": files}


def _format_1_files(manifest: dict[str, Any]) -> re.Pattern[str]:
    if manifest["raytrain"] == "data":
        return re.compile(_DATA_FILES)
    if manifest["raytrain"] == "run":
        return re.compile(_RUN_FILES)
    runs = ["best", *(name for winner in manifest["winners"] for name in winner["runs"])]
    in_runs = rf"({'|'.join(map(re.escape, runs))})/(manifest\.json|{_RUN_FILES})"
    return re.compile(rf"trials\.parquet|tensorboard/[^/]+/{_EVENTS}|{in_runs}")
