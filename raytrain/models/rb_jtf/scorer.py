"""The overall rating that the two factorisations give together, and its parts."""

from typing import TYPE_CHECKING

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.functional import pad

from raytrain.data.shard import TARGET, Shard
from raytrain.io.weights import Tensors
from raytrain.models.common.factors import Factors
from raytrain.models.rb_jtf import calibration
from raytrain.models.rb_jtf.config import RbJtfConfig
from raytrain.models.rb_jtf.joint import solve_users
from raytrain.models.rb_jtf.tensors import observe
from raytrain.models.scorer import AspectScores, Scorer

if TYPE_CHECKING:
    from tensorly.cp_tensor import CPTensor


class RbJtfScorer(Scorer[RbJtfConfig]):
    """Takes the mean of the predicted aspect ratings, weighted by the predicted concerns."""

    @property
    def _is_calibrated(self) -> bool:
        return "calibration/cold" in self.weights

    def _entries(self, tensor: str, users: Tensor, items: Tensor, aspects: Tensor) -> Tensor:
        weights = self.weights
        pairs = weights[f"{tensor}/user/mean"][users] * weights[f"{tensor}/item/mean"][items]
        return pairs @ weights[f"{tensor}/aspects"][aspects].T

    def score_aspects(self, users: Tensor, items: Tensor) -> AspectScores:
        """Return the concern, share and rating of each of the target's aspects, for each pair."""
        weights = self.weights
        aspects = weights["target_aspects"]
        overall = aspects.new_tensor([len(weights["concern/aspects"]) + TARGET])

        concern = self._entries("concern", users, items, aspects)
        concern.clamp_(min=self.config.concern_floor)
        overall_share = self.config.overall_share if len(aspects) else 1.0
        share = concern * ((1 - overall_share) / concern.sum(-1, keepdim=True))

        rating = self._entries("rating", users, items, torch.cat([aspects, overall]))
        if self._is_calibrated:
            shift = weights["calibration/cold"][users] * weights["calibration/item_shift"][items]
            rating += shift[..., None]
        rating *= weights["spread"]
        rating += weights["offset"][items][..., None]
        return AspectScores(concern, pad(share, (0, 1), value=overall_share), rating)

    def score(self, users: Tensor, items: Tensor) -> Tensor:
        """Return ratings."""
        parts = self.score_aspects(users, items)
        return parts.share.mul_(parts.rating).sum(-1)

    def fold_in(self, reviews: Shard) -> Tensors:
        """Solve the new users' rows of both tensors."""
        weights = self.weights
        rows = {}
        tensors = observe(self.config, reviews, weights["offset"], weights["spread"])
        for name, observed in tensors.items():
            own = weights.subset(name)
            users = Factors.for_new_users(
                reviews.n_users, own.subset("user"), self.config.user_ones
            )
            solve_users(
                observed, users, own["item/mean"], own["item/second"], own["aspects"], own["noise"]
            )
            rows[f"{name}/user/mean"] = users.mean
        if self._is_calibrated:
            fitted = calibration.for_new_users(reviews, weights.subset("calibration"))
            rows |= calibration.calibrated(rows["rating/user/mean"], fitted).by_user
        return rows

    def cp_tensors(
        self, item_domain: NDArray[np.integer], aspect_domain: NDArray[np.integer]
    ) -> "dict[str, list[CPTensor]]":
        """Return X, on the rating scale and with "overall" last, and C, for each domain."""
        from tensorly.cp_tensor import CPTensor

        n_domains = len(self.weights["rating/aspects"]) - len(aspect_domain)
        layer_domain = np.append(aspect_domain, np.arange(n_domains))
        tensors: dict[str, list[CPTensor]] = {"rating": [], "concern": []}
        for name, by_domain in tensors.items():
            for domain in range(n_domains):
                users, items, aspects = self._factors(name, domain)
                factors = [
                    users[:-1],
                    items[:-1][item_domain == domain],
                    aspects[layer_domain[: len(aspects)] == domain],
                ]
                by_domain.append(CPTensor((None, factors)))
        return tensors

    def _factors(self, tensor: str, domain: int) -> list[np.ndarray]:
        """Return U, V and A. X's get further components, for the mean and for the calibration."""
        weights = self.weights
        users, items, aspects = (
            weights[f"{tensor}/{part}"] for part in ("user/mean", "item/mean", "aspects")
        )
        if tensor == "rating":
            user_columns = [users, torch.ones(len(users))]
            item_columns = [items, weights["offset"]]
            if self._is_calibrated and domain == TARGET:
                user_columns.append(weights["calibration/cold"])
                item_columns.append(weights["calibration/item_shift"] * weights["spread"])
            users = torch.column_stack(user_columns)
            items = torch.column_stack(item_columns)
            aspects = pad(aspects * weights["spread"], (0, len(user_columns) - 1), value=1)
        return [users.numpy(), items.numpy(), aspects.numpy()]
