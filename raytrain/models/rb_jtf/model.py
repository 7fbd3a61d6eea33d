"""RB-JTF in training: a joint factorisation of the aspect ratings X, and one of the concerns C."""

from dataclasses import replace
from typing import ClassVar

import torch
from torch import Tensor, nn

from raytrain.data.shard import ASPECTS, TARGET, DataInfo
from raytrain.io.weights import Weights
from raytrain.models.base import Footprint, Model
from raytrain.models.common.factors import Factors
from raytrain.models.common.statistics import rating_moments
from raytrain.models.rb_jtf import calibration
from raytrain.models.rb_jtf.config import ASPECT_BIAS, PAPER, RbJtfConfig
from raytrain.models.rb_jtf.conjugate import ConjugateGradient
from raytrain.models.rb_jtf.joint import AspectFactors, JointFactorisation
from raytrain.models.rb_jtf.scorer import RbJtfScorer
from raytrain.models.rb_jtf.tensors import observe
from raytrain.models.seeding import generator
from raytrain.models.tables import Side
from raytrain.models.training_data import TrainingData

_PINNING_PENALTY = 1e7
_ASPECT_STD = 0.3
# The settings that the tensors depend on.
_TENSOR_SETTINGS = {
    "domain_weight",
    "sentiment_weight",
    "aspect_weight",
    "overall_share",
    "mitigation",
    "reliability",
}


class RbJtf(Model[RbJtfConfig]):
    """Two CP factorisations whose user factors the domains share. An epoch is one solver step."""

    Config = RbJtfConfig
    presets: ClassVar = {"paper": PAPER}
    columns = ASPECTS
    scorer_class = RbJtfScorer

    def __init__(self, config: RbJtfConfig, info: DataInfo) -> None:
        super().__init__(config, info)
        self.rating = self._factorisation("rating", config.rank)
        self.concern = self._factorisation("concern", config.concern_rank)
        # X has one more aspect in each domain: the overall rating.
        self.n_layers = {"rating": info.n_aspects + info.n_domains, "concern": info.n_aspects}
        self.solvers = nn.ModuleDict()
        if config.solver == "cg":
            for name, joint in self.factorisations.items():
                self.solvers[name] = ConjugateGradient(self.n_layers[name], joint.users.width)

    @property
    def factorisations(self) -> dict[str, JointFactorisation]:
        """The factorisations of X and of C, by name."""
        return {"rating": self.rating, "concern": self.concern}

    def _factorisation(self, name: str, rank: int) -> JointFactorisation:
        config = self.config
        # Zero is a local minimum of a penalised CP model, and small random factors end there. With
        # half the components lifted on each side, the other side finds its effects in one step.
        lift = {"rating": 0.0, "concern": 0.5}[name] if config.biases else 1.0
        is_odd = torch.arange(rank) % 2

        def factors(side: Side, ones: tuple[int, ...], start: Tensor) -> Factors:
            made = Factors(
                side,
                torch.full((config.n_biases + rank,), config.penalty),
                ones,
                bayesian=config.bayesian,
                relaxation=config.relaxation,
                start=start,
                stream=name,
            )
            if config.bayesian:
                made.prior.centre[len(made.free) - rank :] = start
            return made

        users = factors("user", config.user_ones, lift * is_odd)
        items = factors("item", config.item_ones, lift * (1 - is_odd))
        return JointFactorisation(users, items)

    def setup(self, data: TrainingData) -> None:
        """Fit the calibration, build the two tensors, and start the aspects' factors."""
        config = self.config
        train = data.train
        mean, self.std = rating_moments(train, data.group)
        self.item_offset = mean[train.catalogue.item_domain]

        # First, so that its large temporary tables are gone before the tensors are built.
        self.calibration: Weights | None = None
        if config.calibrate and config.biases and self.info.n_domains > 1:
            self.calibration = train.cached(
                "calibration", None, lambda: calibration.fit_calibration(train, data.group)
            )

        tensors = train.cached(
            "tensors",
            tuple(config.model_dump(include=_TENSOR_SETTINGS).values()),
            lambda: observe(config, train, self.item_offset, self.std),
        )
        for name, joint in self.factorisations.items():
            joint.setup(tensors[name], self._aspect_factors(name, joint.users.width), data.group)

    def _aspect_factors(self, name: str, width: int) -> AspectFactors:
        config = self.config
        shape = (self.n_layers[name], width)
        noise = torch.randn(shape, generator=generator(self.data.seed, f"{name}/aspects"))
        if name == "concern":
            # Users differ in which aspects they care about, more than in how much they say.
            start = noise
            centre = torch.zeros(shape)
            penalty = torch.full(shape, config.penalty)
        else:
            # With biases, an aspect's rating follows the overall one until its entries differ.
            start = 1 + _ASPECT_STD * noise
            centre = torch.full(shape, float(config.biases))
            penalty = torch.full(shape, config.aspect_penalty or config.penalty)
            if config.bayesian:
                # A learnt prior and free aspects could trade a component's scale for ever.
                penalty[self.info.n_aspects :] = _PINNING_PENALTY
        if config.biases:
            start[:, :ASPECT_BIAS] = 1
            start[:, ASPECT_BIAS] = 0
            centre[:, ASPECT_BIAS] = 0
        aspects = AspectFactors(start, centre, penalty, self._laplacian(len(start)))
        return aspects.to(self.data.train.device)

    def _laplacian(self, n_layers: int) -> Tensor | None:
        """Return the pull's matrix: the graph Laplacian of the similarities across domains."""
        if self.info.n_domains == 1 or not self.config.pull:
            return None
        catalogue = self.data.train.catalogue
        n_aspects = self.info.n_aspects
        symmetric = (catalogue.aspect_similarity + catalogue.aspect_similarity.T) / 2
        is_across = catalogue.aspect_domain[:, None] != catalogue.aspect_domain
        similarity = symmetric.new_zeros(n_layers, n_layers)
        similarity[:n_aspects, :n_aspects] = symmetric * is_across
        similarity[n_aspects:, n_aspects:] = self.config.overall_share > 0  # The overall ratings.
        return self.config.pull * (similarity.sum(1).diag() - similarity)

    def train_epoch(self, epoch: int) -> dict[str, float]:
        """Take one step of the solver on each tensor."""
        losses = {}
        for name, joint in self.factorisations.items():
            if self.config.solver == "cg":
                losses[f"{name}_objective"] = self.solvers[name](joint)
            elif self.config.bayesian:  # The objective itself changes as the priors are learnt.
                losses[f"{name}_error"] = float(joint.sweep() / joint.total_weight)
            else:
                losses[f"{name}_objective"] = float(joint.sweep() + joint.penalties())
        return losses

    def export(self) -> Weights:
        """Return the factors of both tensors, and what puts ratings back on their scale."""
        device = self.rating.noise.device
        aspect_domain = self.data.train.catalogue.aspect_domain
        weights = Weights(
            by_item={"offset": self.item_offset},
            shared={
                "spread": self.std,
                "target_aspects": (aspect_domain == TARGET).nonzero()[:, 0],
            },
        ).to(device)
        for name, joint in self.factorisations.items():
            weights |= joint.export().with_prefix(name)
        if self.calibration is not None:
            weights |= calibration.calibrated(self.rating.users.mean, self.calibration.to(device))
        return weights

    @classmethod
    def missing(cls, info: DataInfo) -> str | None:
        """Refuse DATA without aspects."""
        if not info.n_aspects:
            return "aspects, which `prepare` mines from text or takes from a column"
        return None

    @classmethod
    def footprint(cls, config: RbJtfConfig) -> Footprint:
        """Count the entries, and three copies of each row's two packed matrices."""
        row = 6 * ((config.rank + 5) ** 2 + (config.concern_rank + 5) ** 2)
        return Footprint(review=100 + 30 * config.mitigation, mention=90, user=row, item=row)

    @classmethod
    def streamed_footprint(cls, config: RbJtfConfig, reviews: int) -> Footprint | None:
        """Count the rows, and one column of a table by fibre. Conjugate gradient can't stream."""
        if config.solver == "cg":  # Its line search holds several numbers for every entry at once.
            return None
        return replace(cls.footprint(config), review=12 * (1 + config.mitigation), mention=12)
