"""Putting the sections together, and writing the page."""

import base64
import hashlib
from collections.abc import Sequence
from importlib.resources import files

from jinja2 import Environment, PackageLoader, StrictUndefined

from raytrain.config import checks_types
from raytrain.errors import RaytrainError
from raytrain.evaluation.report import parts, runs, sweeps
from raytrain.inference.run import load
from raytrain.io.atomic import check_overwrite
from raytrain.io.manifest import StoredFolder, kind_of
from raytrain.io.paths import PathLike, StoragePath, storage_errors

_PACKAGE = "raytrain.evaluation.report"
_TITLE = b"<title>raytrain report</title>"


@checks_types
def report(
    sources: PathLike | Sequence[PathLike], out: PathLike, *, overwrite: bool = False
) -> str:
    """Write a page about runs and sweeps to `out`, and return its path."""
    page = StoragePath.of(out)
    if not page.name.lower().endswith((".html", ".htm")) or page.is_folder():
        raise RaytrainError(f"{page}: the report must be a file whose name ends in .html")
    check_overwrite(page, lambda file: _TITLE in file.read(4096), overwrite)
    listed = (
        sources if isinstance(sources, Sequence) and not isinstance(sources, str) else [sources]
    )
    by_path = {StoragePath.of(source): source for source in listed}
    if not by_path:
        raise RaytrainError("name at least one run or sweep to report on")

    sweep_paths = [path for path in by_path if kind_of(path) == "sweep"]
    run_paths = [path for path in by_path if path not in sweep_paths]
    sections = runs.sections(run_paths, (load(by_path[path]) for path in run_paths))
    sections += [sweeps.section(StoredFolder.open(path, "sweep")) for path in sweep_paths]
    html = _render(sections)
    with storage_errors(f"write {page}"), page.create_atomically() as file:
        file.write(html.encode())
    return str(page)


def _render(sections: list[parts.Section]) -> str:
    script = (files(_PACKAGE) / "templates" / "sorting.js").read_text(encoding="utf-8")
    # The page's security policy lets the script with this digest run, and no other.
    digest = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    environment = Environment(
        loader=PackageLoader(_PACKAGE), autoescape=True, undefined=StrictUndefined, trim_blocks=True
    )
    template = environment.get_template("page.html")
    return template.render(sections=sections, box=parts, script=script, digest=digest)
