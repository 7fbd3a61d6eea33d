"""The two models' inner loops against their peers, on one thread."""

import numpy as np
import torch
from tensorly.decomposition import parafac

from benchmarks.common import model_of, real, show, timed, typical
from benchmarks.dense_aae import DenseAaeRs


def aae_epoch():
    model = model_of("aae-rs", real("films"), "paper")
    dense, steps = DenseAaeRs(model), model.inputs.steps
    theirs = typical(lambda: [dense.step(step, model.noise_of(step.batch)) for step in steps], 3)
    show(
        "aae-RS epoch, paper's settings, films",
        typical(lambda: model.epoch(1), 21),
        theirs,
        100,
        "dense torch",
    )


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
    joint = rating_model("block").joints["rating"]
    cube, weights, values = (
        joint.observed.linear.cube,
        joint.observed.quadratic.values,
        joint.observed.linear.values,
    )
    fibre = torch.repeat_interleave(values.pattern.offsets.diff())
    where = tuple(
        index.numpy()
        for index in (values.pattern.columns, cube.item.index[fibre], cube.layer.index[fibre])
    )
    tensor, mask = (np.zeros((cube.shape[0] - 1, cube.shape[1] - 1, 30)) for _ in range(2))
    tensor[where], mask[where] = values.stored.numpy(), weights.stored.numpy()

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
    """The two may end in different minima, so the goal is the worse end after 300 iterations, plus 0.1%."""

    def objectives(step):
        seconds, values = zip(*(timed(step) for _ in range(300)), strict=True)
        return np.cumsum(seconds), np.array(values)

    def race(seed):
        joint, solver = (
            rating_model("block", seed).joints["rating"],
            rating_model("cg", seed).solvers["rating"],
        )
        runs = objectives(lambda: float(joint.sweep() + joint.penalties())), objectives(solver.step)
        goal = max(values[-1] for _, values in runs) * 1.001
        return [seconds[np.argmax(values <= goal)] for seconds, values in runs]

    races = sorted((race(seed) for seed in range(5)), key=lambda times: times[1] / times[0])
    print("  ratios of five starts:", *(f"{theirs / ours:.1f}" for ours, theirs in races))
    show("RB-JTF, time to the same objective, median start", *races[2], 5, "conjugate gradient")
