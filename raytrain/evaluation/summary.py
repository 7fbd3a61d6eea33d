"""`raytrain.evaluate`: the error on every test row, never without its interval and its baselines."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from raytrain.evaluation import intervals
from raytrain.evaluation.intervals import Estimate
from raytrain.evaluation.ranking import Ranking, rank
from raytrain.evaluation.scores import Scores
from raytrain.fitted import load
from raytrain.printing import table
from raytrain.storage import PlaceLike


@dataclass(frozen=True)
class Baseline:
    rmse: Estimate
    mae: Estimate
    difference: Estimate  # The model's RMSE less this one's, paired.


@dataclass(frozen=True)
class Errors:
    n: int
    rmse: Estimate
    mae: Estimate
    baselines: dict[str, Baseline]

    @classmethod
    def of(cls, scores: Scores, rows: NDArray[np.bool_] | slice = slice(None)) -> "Errors":
        errors, author = scores.errors[rows], scores.author[rows]
        baselines = {
            name: Baseline(
                intervals.rmse(theirs[rows], author),
                intervals.mean(abs(theirs[rows]), author),
                intervals.rmse_difference(errors, theirs[rows], author),
            )
            for name, theirs in scores.baselines.items()
        }
        return cls(
            len(errors),
            intervals.rmse(errors, author),
            intervals.mean(abs(errors), author),
            baselines,
        )

    def to_dict(self) -> dict[str, Any]:
        baselines = {
            name: _flat(vars(found)) | {"verdict": found.difference.verdict}
            for name, found in self.baselines.items()
        }
        return {"n": self.n, **_flat({"rmse": self.rmse, "mae": self.mae}), "baselines": baselines}


def _flat(estimates: dict[str, Estimate]) -> dict[str, Any]:
    return {
        key: value
        for name, estimate in estimates.items()
        for key, value in ((name, estimate.value), (f"{name}_interval", estimate.interval))
    }


@dataclass(frozen=True)
class Evaluation:
    model: str
    overall: Errors
    groups: dict[str, Errors]
    ranking: Ranking | None

    @property
    def n(self) -> int:
        return self.overall.n

    @property
    def rmse(self) -> float:
        return self.overall.rmse.value

    @property
    def mae(self) -> float:
        return self.overall.mae.value

    def to_dict(self) -> dict[str, Any]:
        groups, ranking = (
            {name: errors.to_dict() for name, errors in self.groups.items()},
            self.ranking,
        )
        ranked = ranking and {
            **{"top": ranking.top, "users": ranking.users, "of_users": ranking.of_users},
            **_flat(ranking.model),
            "popularity": _flat(ranking.popularity),
        }
        return {"model": self.model, **self.overall.to_dict(), "groups": groups, "ranking": ranked}

    def __str__(self) -> str:
        overall = self.overall
        rows = [[self.model, overall.rmse.text(), overall.mae.text(), ""]] + [
            [self._label(name), b.rmse.text(), b.mae.text(), b.difference.judged()]
            for name, b in overall.baselines.items()
        ]
        by_group = [
            [
                name.replace("_", " "),
                g.n,
                g.rmse.text(),
                g.mae.text(),
                *(b.rmse.value for b in g.baselines.values()),
            ]
            for name, g in self.groups.items()
        ]
        parts = [
            f"{overall.n:,} test rows, with 95% intervals",
            table(["", "RMSE", "MAE", f"RMSE of {self.model} less this"], rows),
            table(["rows", "n", "RMSE", "MAE", *map(self._label, overall.baselines)], by_group),
        ]
        if ranking := self.ranking:
            lists = {self.model: ranking.model, "most reviewed": ranking.popularity}
            header = [
                f"{ranking.users:,} of {ranking.of_users:,} users",
                f"NDCG@{ranking.top}",
                f"recall@{ranking.top}",
            ]
            parts.append(
                table(
                    header,
                    [[name, *(e.text() for e in found.values())] for name, found in lists.items()],
                )
            )
        return "\n\n".join(parts)

    def _label(self, baseline: str) -> str:
        biases = "shared biases" if "item_biases" in self.overall.baselines else "tuned biases"
        return {"mean": "global mean", "item_biases": "item biases", "biases": biases}[baseline]


def evaluate(run: PlaceLike, *, top: int = 10, ranking_users: int | None = None) -> Evaluation:
    """Score a run on its test rows. `ranking_users` caps the users whose lists are judged; 0 skips the ranking."""
    fitted = load(run)
    scores = Scores.of(fitted)
    groups = {name: Errors.of(scores, rows) for name, rows in scores.groups.items()}
    return Evaluation(
        fitted.manifest["model"],
        Errors.of(scores),
        groups,
        rank(fitted, scores, top, ranking_users),
    )
