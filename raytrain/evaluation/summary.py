"""`raytrain.evaluate`: the error on every test row, with its interval and its baselines."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from raytrain.evaluation import intervals
from raytrain.evaluation.intervals import Estimate
from raytrain.evaluation.ranking import NoRanking, Ranking, rank
from raytrain.evaluation.scores import Scores
from raytrain.inference.run import load
from raytrain.io.printing import table
from raytrain.io.paths import PathLike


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
                intervals.mae(theirs[rows], author),
                intervals.rmse_difference(errors, theirs[rows], author),
            )
            for name, theirs in scores.baselines.items()
        }
        return cls(
            len(errors),
            intervals.rmse(errors, author),
            intervals.mae(errors, author),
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
    no_ranking: str | None  # The reason, when `ranking` is None.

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
        return {
            "model": self.model,
            **self.overall.to_dict(),
            "groups": {name: errors.to_dict() for name, errors in self.groups.items()},
            "ranking": self.ranking and _ranking_dict(self.ranking),
            "no_ranking": self.no_ranking,
        }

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
        if self.ranking:
            parts.append(_ranking_text(self.model, self.ranking))
        else:
            parts.append(f"No ranking figures: {self.no_ranking}.")
        return "\n\n".join(parts)

    def _label(self, baseline: str) -> str:
        biases = "shared biases" if "item_biases" in self.overall.baselines else "tuned biases"
        return {"mean": "global mean", "item_biases": "item biases", "biases": biases}[baseline]


def _ranking_dict(ranking: Ranking) -> dict[str, Any]:
    return {
        "top": ranking.top,
        "users": ranking.users,
        "of_users": ranking.of_users,
        "unknown_users": ranking.unknown_users,
        **_flat(ranking.model),
        "popularity": _flat(ranking.popularity),
    }


def _ranking_text(model: str, ranking: Ranking) -> str:
    judged = "the" if ranking.users == ranking.of_users else f"a sample of {ranking.users:,} of the"
    lines = [
        f"Lists for {judged} {ranking.of_users:,} user(s) who rated a test item "
        f"{ranking.liked_from:g} or more"
    ]
    if ranking.unknown_users:
        lines.append(
            f"The model has read no review by {ranking.unknown_users:,} of those judged, "
            "who get its list for a new user"
        )
    rows = [
        [name, figures["ndcg"].text(), figures["recall"].text()]
        for name, figures in ((model, ranking.model), ("most reviewed", ranking.popularity))
    ]
    return "\n".join(
        [*lines, "", table(["", f"NDCG@{ranking.top}", f"recall@{ranking.top}"], rows)]
    )


def evaluate(run: PathLike, *, top: int = 10, ranking_users: int | None = None) -> Evaluation:
    """Score a run on its test rows.

    `ranking_users` caps the users whose lists are judged; 0 skips the ranking.
    """
    fitted = load(run)
    scores = Scores.of(fitted)
    groups = {name: Errors.of(scores, rows) for name, rows in scores.groups.items()}
    ranking = rank(fitted, scores, top, ranking_users)
    return Evaluation(
        model=fitted.manifest["model"],
        overall=Errors.of(scores),
        groups=groups,
        ranking=ranking if isinstance(ranking, Ranking) else None,
        no_ranking=ranking.reason if isinstance(ranking, NoRanking) else None,
    )
