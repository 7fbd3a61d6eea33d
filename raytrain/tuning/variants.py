"""The versions of DATA that a sweep trains on, each prepared once."""

from dataclasses import dataclass
from typing import Any

from raytrain.io import progress
from raytrain.data.dataset import Data
from raytrain.errors import RaytrainError
from raytrain.io.folders import fingerprint, kind_of
from raytrain.data.prepare import prepare
from raytrain.data.prepare.config import PrepareConfig
from raytrain.io.paths import StoragePath
from raytrain.tuning.spec import Spec


@dataclass(frozen=True)
class Variant:
    changes: dict[str, Any]
    data: Data

    @property
    def name(self) -> str:
        return ", ".join(f"{key}={value}" for key, value in self.changes.items())


def wanted_changes(spec: Spec, data: Data) -> list[dict[str, Any]]:
    """Checked, and without repeats."""
    config, wanted = data.manifest["config"], spec.variants
    if (
        "train_share" in spec.prepare
        and "split" not in spec.prepare
        and config["split"].startswith("column:")
    ):
        progress.say(
            f"{data.place} is split by a column, so the sweep's train_share does not apply"
        )
        wanted = [
            {key: value for key, value in changes.items() if key != "train_share"}
            for changes in wanted
        ]
    for changes in wanted:
        PrepareConfig.checked(
            {key: config[key] for key in PrepareConfig.model_fields} | changes,
            "the sweep's prepare",
        )
        if config | changes != config and config["files"] is None:
            raise RaytrainError(
                f"the sweep prepares {data.place} again, but that was made from a table, not from files"
            )
    return list({repr(changes): changes for changes in wanted}.values())


def make_variant(
    changes: dict[str, Any], data: Data, folder: StoragePath, address: str | None
) -> Variant:
    config, out = data.manifest["config"], folder / fingerprint(changes)
    if config | changes == config:
        return Variant(changes, data)
    if kind_of(out) is None:
        progress.say(f"Preparing {Variant(changes, data).name}")
        prepare(**config | changes, out=out, address=address)
    made = Data.open(out)
    if made.manifest["input"] != data.manifest["input"]:
        out.remove()
        raise RaytrainError(
            f"the files that {data.place} was made from have changed; prepare it again"
        )
    return Variant(changes, made)
