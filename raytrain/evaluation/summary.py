"""`raytrain.evaluate`: the error on every test row, with its interval and its baselines."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from raytrain.config import checks_types
from raytrain.errors import RaytrainError
from raytrain.evaluation import intervals
from raytrain.evaluation.intervals import Estimate
from raytrain.evaluation.ranking import NoRanking, Ranking, judge_lists
from raytrain.evaluation.scores import HeldOutRows, Residuals
from raytrain.inference.run import load
from raytrain.io.paths import PathLike
from raytrain.io.printing import table


@dataclass(frozen=True)
class Baseline:
    """A baseline's errors on the same rows as the model's."""

    rmse: Estimate
    mae: Estimate
    difference: Estimate  # The model's RMSE less this one's, paired.


@dataclass(frozen=True)
class Errors:
    """The errors of the model and of its baselines on `n` test rows."""

    n: int
    rmse: Estimate
    mae: Estimate
    baselines: dict[str, Baseline]

    @classmethod
    def of(cls, residuals: Residuals, rows: NDArray[np.bool_] | slice = slice(None)) -> "Errors":
        """Summarise the residuals of these rows."""
        errors = residuals.model[rows]
        author = residuals.rows.author[rows]
        baselines = {
            name: Baseline(
                intervals.rmse(theirs[rows], author),
                intervals.mae(theirs[rows], author),
                intervals.rmse_difference(errors, theirs[rows], author),
            )
            for name, theirs in residuals.baselines.items()
        }
        rmse = intervals.rmse(errors, author)
        return cls(len(errors), rmse, intervals.mae(errors, author), baselines)

    def to_dict(self) -> dict[str, Any]:
        """Return the figures as JSON has them."""
        baselines = {
            name: _flat(vars(baseline)) | {"verdict": baseline.difference.verdict}
            for name, baseline in self.baselines.items()
        }
        return {"n": self.n, **_flat({"rmse": self.rmse, "mae": self.mae}), "baselines": baselines}


def _flat(estimates: dict[str, Estimate]) -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for name, estimate in estimates.items():
        flat[name] = estimate.value
        flat[f"{name}_interval"] = estimate.interval
    return flat


@dataclass(frozen=True)
class Evaluation:
    """How a run does on its `n` test rows."""

    model: str
    n: int
    errors: Errors | None  # None for a model that ranks items and predicts no ratings.
    groups: dict[str, Errors]
    ranking: Ranking | None
    no_ranking: str | None  # The reason, when `ranking` is None.

    @property
    def overall(self) -> Errors:
        """The errors over all test rows."""
        if self.errors is None:
            raise RaytrainError(
                f"{self.model} predicts no ratings, so it has no error; see ranking"
            )
        return self.errors

    @property
    def rmse(self) -> float:
        """The RMSE over all test rows."""
        return self.overall.rmse.value

    @property
    def mae(self) -> float:
        """The mean absolute error over all test rows."""
        return self.overall.mae.value

    def to_dict(self) -> dict[str, Any]:
        """Return what the command prints as JSON."""
        return {
            "model": self.model,
            **(self.errors.to_dict() if self.errors else {"n": self.n}),
            "groups": {name: errors.to_dict() for name, errors in self.groups.items()},
            "ranking": self.ranking and _ranking_dict(self.ranking),
            "no_ranking": self.no_ranking,
        }

    def __str__(self) -> str:
        parts = [f"{self.n:,} test rows, with 95% intervals"]
        if self.errors:
            parts += [self._against_baselines(), self._by_group()]
        if self.ranking:
            parts.append(_ranking_text(self.model, self.ranking))
        else:
            parts.append(f"No ranking figures: {self.no_ranking}.")
        return "\n\n".join(parts)

    def _against_baselines(self) -> str:
        rows = [[self.model, self.overall.rmse.text(), self.overall.mae.text(), ""]]
        for name, each in self.overall.baselines.items():
            figures = [each.rmse.text(), each.mae.text(), each.difference.judged()]
            rows.append([self._label(name), *figures])
        return table(["", "RMSE", "MAE", f"RMSE of {self.model} less this"], rows)

    def _by_group(self) -> str:
        rows = []
        for name, group in self.groups.items():
            of_baselines = [baseline.rmse.value for baseline in group.baselines.values()]
            own = [group.n, group.rmse.text(), group.mae.text()]
            rows.append([name.replace("_", " "), *own, *of_baselines])
        return table(["rows", "n", "RMSE", "MAE", *map(self._label, self.overall.baselines)], rows)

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
    header = ["", f"NDCG@{ranking.top}", f"recall@{ranking.top}"]
    return "\n".join([*lines, "", table(header, rows)])


@checks_types
def evaluate(run: PathLike, *, top: int = 10, ranking_users: int | None = None) -> Evaluation:
    """Score a run on its test rows.

    `top` is the length of the lists that are judged. `ranking_users` caps the users whose lists
    those are, and 0 judges none.
    """
    model = load(run)
    rows = HeldOutRows.of(model)
    errors = None
    groups = {}
    if model.task.predicts_ratings:
        residuals = Residuals.of(model, rows)
        errors = Errors.of(residuals)
        groups = {name: Errors.of(residuals, members) for name, members in rows.groups.items()}
    ranking = judge_lists(model, rows, top, ranking_users)
    return Evaluation(
        model=model.manifest["model"],
        n=len(rows.rating),
        errors=errors,
        groups=groups,
        ranking=ranking if isinstance(ranking, Ranking) else None,
        no_ranking=ranking.reason if isinstance(ranking, NoRanking) else None,
    )
