"""`raytrain.demo`: the main job from end to end, on generated reviews."""

import tempfile
from contextlib import ExitStack
from pathlib import Path

import raytrain
from raytrain import synthetic
from raytrain.errors import RaytrainError
from raytrain.io.paths import PathLike, StoragePath
from raytrain.io.printing import table

_REVIEWS = 30_000
_WORLD = synthetic.World(users=1500, items=400)


def demo(out: PathLike | None = None) -> None:
    """Print each step with its command. The files are kept only if `out` names a new local folder."""
    with ExitStack() as stack:
        place = StoragePath.of(
            out or stack.enter_context(tempfile.TemporaryDirectory(prefix="raytrain-demo-"))
        )
        if not place.is_local or (place.exists() and (not place.is_folder() or place.children())):
            raise RaytrainError(f"the demo needs a new or empty local folder, which {place} is not")
        Path(place.path).mkdir(parents=True, exist_ok=True)
        _run(Path(place.path))
        print(
            f"\nThe files are in {place}; open report.html."
            if out
            else "\nNo file is kept without --out FOLDER."
        )


def _step(command: str, result: object) -> None:
    print(f"\n$ raytrain {command}\n{result}", flush=True)


def _run(folder: Path) -> None:
    print(
        "These reviews are generated, with planted tastes and aspects. The errors say nothing about real data."
    )
    films, books = (
        synthetic.write(folder / f"{name}.jsonl", _REVIEWS, _WORLD, name)
        for name in synthetic.ASPECTS
    )

    _step("prepare films.jsonl --out films", data := raytrain.prepare(films, folder / "films"))
    _step(
        "train aae-rs films --out aae-rs",
        first := raytrain.train("aae-rs", data, folder / "aae-rs"),
    )
    _step("evaluate aae-rs", raytrain.evaluate(first))

    data = raytrain.prepare(films, folder / "both", auxiliary=books, split="cold")
    _step("prepare films.jsonl --auxiliary books.jsonl --split cold --out both", data)
    _step(
        "train rb-jtf both --out rb-jtf",
        second := raytrain.train("rb-jtf", data, folder / "rb-jtf"),
    )
    _step("evaluate rb-jtf", raytrain.evaluate(second))

    model = raytrain.load(second)
    user = model.by_bucket("test", ["user"])["user"][0].as_py()  # Known from books alone.
    best = model.recommend(user, top=3)
    _step(
        f"recommend rb-jtf --user {user} --top 3",
        table(list(best), best.itertuples(index=False), digits=3),
    )
    _step(
        f"explain rb-jtf --user {user} --item {best['item'][0]}",
        model.explain(user, best["item"][0]),
    )
    _step(
        "report aae-rs rb-jtf --out report.html",
        Path(raytrain.report([first, second], folder / "report.html")).name,
    )
