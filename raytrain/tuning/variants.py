"""The variants of DATA that a sweep trains on, each prepared once."""

from typing import Any

from raytrain.data.dataset import PreparedData
from raytrain.data.prepare import prepare
from raytrain.data.prepare.config import PrepareConfig, is_given_split
from raytrain.errors import RaytrainError
from raytrain.io import progress
from raytrain.io.manifest import fingerprint
from raytrain.io.paths import StoragePath
from raytrain.training.integrity import is_reusable
from raytrain.tuning.spec import Spec

Changes = dict[str, Any]  # To the arguments of `prepare`.


def variant_name(changes: Changes) -> str:
    """Name a variant by its changes. DATA as it is has the empty name."""
    return ", ".join(f"{key}={value}" for key, value in changes.items())


def wanted_changes(spec: Spec, data: PreparedData) -> list[Changes]:
    """Return each variant's changes, checked and without repeats."""
    config = data.manifest["config"]
    wanted = spec.variants
    keeps_given_split = "split" not in spec.prepare and is_given_split(config["split"])
    if "train_share" in spec.prepare and keeps_given_split:
        progress.say(f"{data.path} has a given split, so the sweep's train_share does not apply")
        for changes in wanted:
            del changes["train_share"]
    recorded = {key: config[key] for key in PrepareConfig.model_fields if key in config}
    for changes in wanted:
        PrepareConfig.checked(recorded | changes, "the sweep's prepare")
        if config | changes != config and config["files"] is None:
            raise RaytrainError(
                f"the sweep prepares {data.path} again, "
                "but that was made from a table, not from files"
            )
    return list({repr(changes): changes for changes in wanted}.values())


def make_variant(
    changes: Changes, data: PreparedData, folder: StoragePath, address: str | None
) -> PreparedData:
    """Prepare DATA's input files again with these changes, unless `folder` has that already."""
    config = data.manifest["config"]
    if config | changes == config:
        return data
    out = folder / fingerprint(changes)
    if not is_reusable(out):
        out.remove()
        progress.say(f"Preparing {variant_name(changes)}")
        prepare(**config | changes, out=out, address=address)
    variant = PreparedData.open(out)
    if variant.manifest["input"] != data.manifest["input"]:
        out.remove()
        raise RaytrainError(
            f"the files that {data.path} was made from have changed; prepare it again"
        )
    return variant
