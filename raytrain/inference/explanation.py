"""What is inside a prediction, for a model that predicts through aspects."""

from dataclasses import asdict, astuple, dataclass
from typing import TYPE_CHECKING, Any

import pyarrow.compute as pc

from raytrain.data.shard import TARGET
from raytrain.errors import RaytrainError, printable
from raytrain.inference.stored_run import StoredRun, one_id
from raytrain.io.printing import table
from raytrain.models.scorer import AspectScorer
from raytrain.text import DOMAINS

if TYPE_CHECKING:
    from tensorly.cp_tensor import CPTensor

_SHOWN = 8


@dataclass(frozen=True)
class Part:
    """One aspect's part in a prediction: `contribution` is `share` times `rating`."""

    aspect: str
    concern: float | None  # None for the overall rating, whose share is a setting.
    share: float
    rating: float
    contribution: float


@dataclass(frozen=True)
class Explanation:
    """The contributions of all `parts` add up to `total`, which is clipped to give `prediction`."""

    user: str
    item: str
    prediction: float
    total: float
    parts: list[Part]  # The largest share first.

    def to_dict(self) -> dict[str, Any]:
        """Return what the command prints as JSON."""
        return asdict(self)

    def __str__(self) -> str:
        rows = [astuple(part) for part in self.parts[:_SHOWN]]
        rest = self.parts[_SHOWN:]
        if rest:
            share = sum(part.share for part in rest)
            contribution = sum(part.contribution for part in rest)
            rows.append((f"{len(rest)} others", None, share, contribution / share, contribution))
        rows.append(("sum", None, 1.0, None, self.total))
        pair = printable(f"{self.item} by {self.user}")
        clipped = "" if abs(self.total - self.prediction) < 1e-4 else " (clipped to the scale)"
        body = table(["aspect", "concern", "share", "rating", "share x rating"], rows, digits=3)
        return f"Predicted rating of {pair}: {self.prediction:.3f}{clipped}\n\n{body}"


def _aspect_scorer(run: StoredRun, wanted: str) -> AspectScorer:
    if not isinstance(run.scorer, AspectScorer):
        raise RaytrainError(
            f"{run.path} is a run of {run.manifest['model']}, which has no {wanted}; "
            "that takes a tensor model"
        )
    return run.scorer


def explain(run: StoredRun, user: str, item: str) -> Explanation:
    """Take one prediction apart."""
    scorer = _aspect_scorer(run, "aspects to explain")
    users = run.user_row(user)
    items = run.item_rows(one_id(item))
    if items[0] < 0:
        raise RaytrainError(f"{run.path} has no item {item!r} in its target domain")
    scores = scorer.score_aspects(users, items)
    names = run.aspects.filter(pc.field("domain") == TARGET)["name"].to_pylist()
    columns = (
        [*names, "(overall)"],
        [*scores.concern[0].tolist(), None],
        scores.share[0].tolist(),
        scores.rating[0].tolist(),
    )
    parts = [
        Part(name, concern, share, rating, share * rating)
        for name, concern, share, rating in zip(*columns, strict=True)
        if share
    ]
    total = sum(part.contribution for part in parts)
    parts.sort(key=lambda part: -part.share)
    return Explanation(user, item, float(run.predict_rows(users, items)), total, parts)


def cp_tensors(run: StoredRun) -> "dict[str, dict[str, CPTensor]]":
    """Return the factors. Their rows follow `run.users`, and the domain's items and aspects."""
    scorer = _aspect_scorer(run, "tensor factors")
    tensors = scorer.cp_tensors(run.items["domain"].to_numpy(), run.aspects["domain"].to_numpy())
    return {name: dict(zip(DOMAINS, each, strict=False)) for name, each in tensors.items()}
