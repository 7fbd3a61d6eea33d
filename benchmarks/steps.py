"""The two models' inner loops against their peers, on one thread."""

import numpy as np
import torch
from tensorly.decomposition import parafac

from benchmarks.common import model_of, real, show, timed, typical
from benchmarks.dense_aae import DenseAaeRs


def aae_epoch():
    model = model_of("aae-rs", real("films"), "paper")
    dense = DenseAaeRs(model)
    batches = [step.batch for step in model.epoch_batches()]
    theirs = typical(lambda: [dense.step(batch, model.noise(batch)) for batch in batches], 3)
    ours = typical(lambda: model.train_epoch(1), 21)
    show("aae-RS epoch, paper's settings, films", ours, theirs, 100, "dense torch")


def rating_model(solver, seed=0):
    """The plain objective on the mentioned entries: the problem that masked CP solves too."""
    return model_of(
        "rb-jtf",
        real("toys10", max_aspects=30),
        "paper",
        seed=seed,
        solver=solver,
        rank=8,
        mitigation=0,
    )


def block_sweep():
    joint = rating_model("block").rating
    pattern = joint.observed.linear.pattern
    values = joint.observed.linear.values
    weights = joint.observed.quadratic.values
    fibre = torch.repeat_interleave(values.pattern.offsets.diff())
    indices = (values.pattern.columns, pattern.item.index[fibre], pattern.layer.index[fibre])
    where = tuple(index.numpy() for index in indices)
    shape = (pattern.shape[0] - 1, pattern.shape[1] - 1, 30)
    tensor = np.zeros(shape)
    tensor[where] = values.values.numpy()
    mask = np.zeros(shape)
    mask[where] = weights.values.numpy()

    def tensorly(sweeps, kind):
        given, known = tensor.astype(kind), mask.astype(kind)
        return timed(
            lambda: parafac(given, 8, sweeps, "random", mask=known, tol=0, random_state=0)
        )[0]

    ours = typical(joint.sweep, 201)
    for kind in ("float64", "float32"):  # NumPy's default, and the precision that we work in.
        theirs = (tensorly(12, kind) - tensorly(2, kind)) / 10
        show(
            "RB-JTF block sweep, toys10", ours, theirs, 200, f"TensorLy's masked parafac in {kind}"
        )


def solvers():
    """The two may end in different minima. The goal is the worse after 300 steps, plus 0.1%."""

    def objectives(step):
        seconds, values = zip(*(timed(step) for _ in range(300)), strict=True)
        return np.cumsum(seconds), np.array(values)

    def race(seed):
        joint = rating_model("block", seed).rating
        other = rating_model("cg", seed)
        runs = [
            objectives(lambda: float(joint.sweep() + joint.penalties())),
            objectives(lambda: other.solvers["rating"](other.rating)),
        ]
        goal = max(values[-1] for _, values in runs) * 1.001
        return [seconds[np.argmax(values <= goal)] for seconds, values in runs]

    races = sorted((race(seed) for seed in range(5)), key=lambda times: times[1] / times[0])
    print("  ratios of five starts:", *(f"{theirs / ours:.1f}" for ours, theirs in races))
    show("RB-JTF, time to the same objective, median start", *races[2], 5, "conjugate gradient")
