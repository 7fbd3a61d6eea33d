"""The two factorisations, and the overall rating that they give together."""

from dataclasses import replace
from typing import Any, ClassVar

import torch
from torch import Tensor
from torch.nn.functional import pad

from raytrain.data.keys import Keys
from raytrain.models.base import Footprint, Model, Setup, Tensors, Weights, moments
from raytrain.models.common.factors import Factors
from raytrain.models.common.parameters import generator, scatter
from raytrain.models.rb_jtf import calibration
from raytrain.models.rb_jtf.calibration import ASPECT_BIAS, ITEM_BIAS, USER_BIAS
from raytrain.models.rb_jtf.config import PAPER, RbJtfConfig
from raytrain.models.rb_jtf.conjugate import ConjugateGradient
from raytrain.models.rb_jtf.joint import Aspects, Joint, solve_users
from raytrain.models.rb_jtf.tensors import Mentions, Observed, aspect_ratings, concern_degrees
from raytrain.data.shard import ASPECTS, TARGET, Shard

_PINNED = 1e7
_TENSOR_SETTINGS = {
    "domain_weight",
    "sentiment_weight",
    "aspect_weight",
    "overall_share",
    "mitigation",
    "reliability",
}


def _ones(config: RbJtfConfig) -> tuple[tuple[int, ...], tuple[int, ...]]:
    return ((ITEM_BIAS, ASPECT_BIAS), (USER_BIAS, ASPECT_BIAS)) if config.biases else ((), ())


def _observe(
    config: RbJtfConfig, shard: Shard, offset: Tensor, spread: Tensor
) -> dict[str, Observed]:
    mentions, stars = Mentions.of(shard), (shard.rating - shard.by_item(offset)) / spread
    return {
        "rating": aspect_ratings(config, shard, mentions, stars, shard.catalogue.span / 2 / spread),
        "concern": concern_degrees(config, shard, mentions),
    }


class RbJtf(Model[RbJtfConfig]):
    Config = RbJtfConfig
    presets: ClassVar = {"paper": PAPER}
    lists = ASPECTS

    def __init__(self, config: RbJtfConfig, setup: Setup) -> None:
        super().__init__(config, setup)
        shard = self.shard
        mean, self.spread = moments(shard, self.group)
        self.offset = mean[shard.catalogue.item_domain]
        # First, so that its large temporary tables are gone before the tensors are built.
        calibrated = config.calibrate and config.biases and shard.catalogue.n_domains > 1
        self.calibration = (
            shard.remember(
                "calibration", None, lambda: calibration.fit_calibration(shard, self.group)
            )
            if calibrated
            else None
        )
        key = tuple(config.model_dump(include=_TENSOR_SETTINGS).values())
        observed = shard.remember(
            "tensors", key, lambda: _observe(config, shard, self.offset, self.spread)
        )
        self.joints = {
            "rating": self._joint("rating", observed["rating"], config.rank),
            "concern": self._joint("concern", observed["concern"], config.concern_rank),
        }
        self.solvers = {
            name: ConjugateGradient(joint)
            for name, joint in self.joints.items()
            if config.solver == "cg"
        }

    @classmethod
    def lacks(cls, manifest: dict[str, Any]) -> str | None:
        if lack := super().lacks(manifest):
            return lack
        if not manifest["n_aspects"]:
            return "aspects, which `prepare` mines from text or takes from a column"
        return None

    @classmethod
    def footprint(cls, config: RbJtfConfig) -> Footprint:
        row = 6 * (
            (config.rank + 5) ** 2 + (config.concern_rank + 5) ** 2
        )  # Three copies of each packed matrix.
        return Footprint(review=100 + 30 * config.mitigation, mention=90, user=row, item=row)

    @classmethod
    def streamed_footprint(cls, config: RbJtfConfig, reviews: int) -> Footprint | None:
        if config.solver == "cg":  # Its line search holds several numbers for every entry at once.
            return None
        return replace(
            cls.footprint(config), review=12 * (1 + config.mitigation), mention=12
        )  # A column by fibre.

    def stream_to(self, device: torch.device) -> None:
        for joint in self.joints.values():
            joint.stream_to(device)
        self.offset, self.spread = self.offset.to(device), self.spread.to(device)
        self.calibration = self.calibration and self.calibration.to(device)

    def _joint(self, name: str, observed: Observed, rank: int) -> Joint:
        shard, odd = self.shard, torch.arange(rank) % 2
        # Zero is a local minimum of a penalised CP model, and small random factors end there. With half the
        # components lifted on each side, the other side finds its own effects in its first step.
        height = 1.0 if not self.config.biases else 0.5 if name == "concern" else 0.0
        sides = zip(
            (shard.user_keys, shard.catalogue.item_keys),
            _ones(self.config),
            (odd, 1 - odd),
            strict=True,
        )
        users, items = (
            self._factors(name, keys, ones, lifted * height) for keys, ones, lifted in sides
        )
        return Joint(
            observed,
            users,
            items,
            self._aspects(name, observed.linear.cube.shape[2], rank),
            self.group,
        )

    def _factors(self, name: str, keys: Keys, ones: tuple[int, ...], lift: Tensor) -> Factors:
        config, device = self.config, self.shard.device
        start = pad(
            scatter(keys, len(lift), 0.3, self.seed, name) + lift, (3 * config.biases, 0)
        ).to(device)
        penalties = torch.full(start.shape[1:], config.penalty)
        factors = Factors.starting(
            start, penalties, ones, bayesian=config.bayesian, relaxation=config.relaxation
        )
        if config.bayesian:
            factors.centre[int(config.biases) :] = lift.to(device)
        return factors

    def _aspects(self, name: str, n_aspects: int, rank: int) -> Aspects:
        config, shard, device, first = (
            self.config,
            self.shard,
            self.shard.device,
            3 * self.config.biases,
        )
        width = first + rank
        # With biases, an aspect's rating is expected to follow the overall one until its entries say otherwise.
        centre = torch.full(
            (n_aspects, width), float(config.biases and name == "rating"), device=device
        )
        start = 1 + 0.3 * torch.randn(
            n_aspects, width, generator=generator(self.seed, f"{name}/aspects")
        ).to(device)
        if config.biases:
            centre[:, ASPECT_BIAS] = start[:, ASPECT_BIAS] = 0
            start[:, :ASPECT_BIAS] = 1
        if (
            name == "concern"
        ):  # Users differ in which aspects they care about, more than in how much they say.
            start[:, first:] = (start[:, first:] - 1) / 0.3
        penalty = torch.full_like(
            centre, (name == "rating" and config.aspect_penalty) or config.penalty
        )
        if config.bayesian and name == "rating":
            # A learnt prior and a free aspect row could trade a component's scale for ever; "overall" fixes it.
            penalty[len(shard.catalogue.aspect_domain) :] = _PINNED
        return Aspects(start, centre, penalty, self._laplacian(n_aspects))

    def _laplacian(self, n_aspects: int) -> Tensor | None:
        catalogue, mined = self.shard.catalogue, len(self.shard.catalogue.aspect_domain)
        if catalogue.n_domains == 1 or not self.config.pull:
            return None
        similarity = torch.zeros(n_aspects, n_aspects, device=self.shard.device)
        across = catalogue.aspect_domain[:, None] != catalogue.aspect_domain
        similarity[:mined, :mined] = (
            (catalogue.aspect_similarity + catalogue.aspect_similarity.T) / 2 * across
        )
        similarity[mined:, mined:] = self.config.overall_share > 0  # The two "overall" aspects.
        return self.config.pull * (similarity.sum(1).diag() - similarity)

    def epoch(self, number: int) -> dict[str, float]:
        if self.solvers:
            return {f"{name}_objective": solver.step() for name, solver in self.solvers.items()}
        if self.config.bayesian:
            return {
                f"{name}_error": float(j.sweep() / j.weight.clamp(min=1e-9))
                for name, j in self.joints.items()
            }
        return {
            f"{name}_objective": float(j.sweep() + j.penalties()) for name, j in self.joints.items()
        }

    def state(self) -> Weights:
        state = Weights()
        for name, solver in self.solvers.items():
            state |= solver.state().under(f"{name}_solver")
        for name, joint in self.joints.items():
            state |= joint.state().under(name)
        return state

    def restore(self, state: Weights) -> None:
        for name, joint in self.joints.items():
            joint.restore(state.part(name))
        for name, solver in self.solvers.items():
            solver.restore(state.part(f"{name}_solver"))

    def export(self) -> Weights:
        target = (
            (self.shard.catalogue.aspect_domain == TARGET).nonzero()[:, 0].to(self.offset.device)
        )
        weights = Weights(
            shared={"offset": self.offset, "spread": self.spread, "target_aspects": target}
        )
        for name, joint in self.joints.items():
            state = joint.state()
            del state.users["user/second"]
            weights |= state.under(name)
        return (
            weights | _calibrated(weights.users, self.calibration) if self.calibration else weights
        )

    @classmethod
    def aspects(
        cls, config: RbJtfConfig, weights: Weights, users: Tensor, items: Tensor
    ) -> tuple[Tensor, ...]:
        """For each pair and each of the target's aspects, with "overall" last: the concern, share and rating."""
        target = weights["target_aspects"]
        overall = target.new_tensor([len(weights["concern/aspects"]) + TARGET])

        def predicted(name: str, layers: Tensor) -> Tensor:
            pairs = weights[f"{name}/user/mean"][users] * weights[f"{name}/item/mean"][items]
            return pairs @ weights[f"{name}/aspects"][layers].T

        concern = predicted("concern", target).clamp_(min=config.concern_floor)
        overall_share = config.overall_share if len(target) else 1.0
        share = concern * ((1 - overall_share) / concern.sum(-1, keepdim=True))
        rating = predicted("rating", torch.cat([target, overall]))
        if "calibration/cold" in weights.users:
            rating += (
                weights["calibration/cold"][users] * weights["calibration/item_shift"][items]
            )[..., None]
        rating *= weights["spread"]
        return (
            concern,
            pad(share, (0, 1), value=overall_share),
            rating.add_(weights["offset"][items][..., None]),
        )

    @classmethod
    def score(cls, config: RbJtfConfig, weights: Weights, users: Tensor, items: Tensor) -> Tensor:
        _, share, rating = cls.aspects(config, weights, users, items)
        return share.mul_(rating).sum(-1)

    @classmethod
    def fold_in(cls, config: RbJtfConfig, weights: Weights, reviews: Shard) -> Tensors:
        rows = {}
        for name, observed in _observe(
            config, reviews, weights["offset"], weights["spread"]
        ).items():
            fitted, (user_ones, item_ones) = weights.part(name), _ones(config)
            users = Factors.blank(reviews.n_users, fitted.part("user"), user_ones)
            solve_users(
                observed,
                users,
                Factors.of(fitted.part("item"), item_ones),
                fitted["aspects"],
                fitted["noise"],
            )
            rows[f"{name}/user/mean"] = users.mean
        if (fitted := weights.part("calibration")).shared:
            rows |= _calibrated(rows, calibration.of_new_users(reviews, fitted)).users
        return rows


def _calibrated(rows: Tensors, fitted: Weights) -> Weights:
    return fitted.under("calibration") | Weights(
        {"rating/user/mean": calibration.carry_over(rows["rating/user/mean"], fitted)}
    )
