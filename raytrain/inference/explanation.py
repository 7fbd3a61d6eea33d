"""What is inside a prediction of RB-JTF."""

from dataclasses import asdict, dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from raytrain.errors import RaytrainError
from raytrain.inference.run import Fitted, one_id
from raytrain.models.rb_jtf import RbJtf
from raytrain.models.rb_jtf.config import RbJtfConfig
from raytrain.io.printing import table

if TYPE_CHECKING:
    from tensorly.cp_tensor import CPTensor

_SHOWN = 8


@dataclass(frozen=True)
class Part:
    aspect: str
    concern: float | None  # None for "overall", whose share is a setting.
    share: float
    rating: float
    contribution: float


@dataclass(frozen=True)
class Explanation:
    """The `contribution`s of all `parts` add up to `total`, which is clipped to the scale to give `prediction`."""

    user: str
    item: str
    prediction: float
    total: float
    parts: list[Part]  # The largest share first.

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)

    def __str__(self) -> str:
        rows, rest = [asdict(part).values() for part in self.parts[:_SHOWN]], self.parts[_SHOWN:]
        lines: list[list[Any]] = [list(row) for row in rows]
        if share := sum(part.share for part in rest):
            contribution = sum(part.contribution for part in rest)
            lines.append([f"{len(rest)} others", None, share, contribution / share, contribution])
        lines.append(["sum", None, 1.0, None, self.total])
        clipped = "" if abs(self.total - self.prediction) < 1e-4 else " (clipped to the scale)"
        body = table(["aspect", "concern", "share", "rating", "share x rating"], lines, digits=3)
        return f"Predicted rating of {self.item} by {self.user}: {self.prediction:.3f}{clipped}\n\n{body}"


def _config(fitted: Fitted, wanted: str) -> RbJtfConfig:
    if not isinstance(fitted.config, RbJtfConfig):
        raise RaytrainError(
            f"only rb-jtf has {wanted}, and {fitted.place} is a run of {fitted.manifest['model']}"
        )
    return fitted.config


def explain(fitted: Fitted, user: str, item: str) -> Explanation:
    config, users, items = (
        _config(fitted, "aspects to explain"),
        fitted.row_of(user),
        fitted.item_rows(one_id(item)),
    )
    if items[0] < 0:
        raise RaytrainError(f"{fitted.place} has no item {item!r} in its target domain")
    concerns, shares, ratings = (
        row[0].tolist() for row in RbJtf.aspects(config, fitted.own_weights, users, items)
    )
    names = (fitted.place / "lexicon" / "aspects.parquet").read_parquet(["name"])["name"]
    names = [*names.take(fitted.own_weights["target_aspects"].numpy()).to_pylist(), "(overall)"]
    parts = [
        Part(name, concern, share, rating, share * rating)
        for name, concern, share, rating in zip(
            names, [*concerns, None], shares, ratings, strict=True
        )
        if share
    ]
    total = sum(part.contribution for part in parts)
    return Explanation(
        user, item, float(fitted.score(users, items)), total, sorted(parts, key=lambda p: -p.share)
    )


def cp_tensors(fitted: Fitted) -> "dict[str, dict[str, CPTensor]]":
    """Rows follow `fitted.users`, the domain's `fitted.items`, and its aspects (for ratings, then "overall")."""
    from tensorly.cp_tensor import CPTensor

    _config(fitted, "tensor factors")
    weights, item_domain = fitted.own_weights, fitted.items["domain"].to_numpy()
    aspect_domain = (
        (fitted.place / "lexicon" / "aspects.parquet").read_parquet(["domain"])["domain"].to_numpy()
    )
    found: dict[str, dict[str, CPTensor]] = {"rating": {}, "concern": {}}
    for tensor, by_domain in found.items():
        users, items, aspects = (
            weights[f"{tensor}/{part}"].numpy() for part in ("user/mean", "item/mean", "aspects")
        )
        layer_domain = np.append(aspect_domain, [0, 1])[: len(aspects)]
        for number, domain in enumerate(["target", "auxiliary"][: len(fitted.manifest["scales"])]):
            own = np.flatnonzero(item_domain == number)
            factors = [users[:-1], items[own], aspects[layer_domain == number]]
            if (
                tensor == "rating"
            ):  # Back to the rating scale. Further components carry the mean and the calibration.
                extra = [(np.ones(len(users)), weights["offset"].numpy())]
                if "calibration/cold" in weights.users and domain == "target":
                    extra.append(
                        (
                            weights["calibration/cold"].numpy(),
                            (weights["calibration/item_shift"] * weights["spread"]).numpy(),
                        )
                    )
                for_users, for_items = (np.column_stack(side) for side in zip(*extra, strict=True))
                scaled = np.pad(
                    factors[2] * float(weights["spread"]),
                    ((0, 0), (0, len(extra))),
                    constant_values=1,
                )
                factors = [
                    np.hstack([factors[0], for_users[:-1]]),
                    np.hstack([factors[1], for_items[own]]),
                    scaled,
                ]
            by_domain[domain] = CPTensor((None, factors))
    return found
