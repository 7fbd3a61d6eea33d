"""`raytrain.report`: one HTML page that needs nothing beside it, and no network."""

import base64
import hashlib
import os
import secrets
from collections.abc import Sequence
from importlib.resources import files

from jinja2 import Environment, PackageLoader, StrictUndefined

from raytrain.errors import RaytrainError
from raytrain.evaluation.report import parts, runs, sweeps
from raytrain.io.folders import kind_of, spare
from raytrain.io.paths import StoragePath, PathLike


def report(
    sources: PathLike | Sequence[PathLike], out: PathLike, *, overwrite: bool = False
) -> str:
    """Write a page about runs and sweeps to `out`, and return its path."""
    page = StoragePath.of(out)
    if not page.name.lower().endswith((".html", ".htm")) or page.is_folder():
        raise RaytrainError(f"{page}: the report must be a file whose name ends in .html")
    spare(page, lambda file: b"<title>raytrain report</title>" in file.read(4096), overwrite)
    given = [sources] if isinstance(sources, str | os.PathLike | StoragePath) else sources
    places = list(dict.fromkeys(StoragePath.of(source) for source in given))
    if not places:
        raise RaytrainError("name at least one run or sweep to report on")
    swept = [place for place in places if kind_of(place) == "sweep"]
    sections = runs.sections([place for place in places if place not in swept]) + [
        sweeps.section(p) for p in swept
    ]

    script = (files(__name__) / "templates" / "sorting.js").read_text()
    environment = Environment(
        loader=PackageLoader(__name__), autoescape=True, undefined=StrictUndefined, trim_blocks=True
    )
    digest = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    html = environment.get_template("page.html").render(
        sections=sections, box=parts, script=script, digest=digest
    )
    draft = page.parent / f".{secrets.token_hex(8)}.partial"
    try:
        draft.write_bytes(html.encode())
        page.filesystem.move(draft.path, page.path)
    finally:
        draft.remove()
    return str(page)
