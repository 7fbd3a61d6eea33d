"""`raytrain.demo`: the main job from end to end, on generated reviews."""

import tempfile
from pathlib import Path

from raytrain import synthetic
from raytrain.config import checks_types
from raytrain.data.prepare import prepare
from raytrain.errors import RaytrainError, argument, printable
from raytrain.evaluation.report.page import report
from raytrain.evaluation.summary import evaluate
from raytrain.inference.run import load
from raytrain.io.paths import PathLike, StoragePath
from raytrain.io.printing import frame_table
from raytrain.training.train import train

_REVIEWS = 30_000
_WORLD = synthetic.World(users=1500, items=400)


@checks_types
def demo(out: PathLike | None = None) -> None:
    """Print each step with its command. The files are kept only if `out` names a new folder."""
    if out is None:
        with tempfile.TemporaryDirectory(prefix="raytrain-demo-") as temporary:
            _run_steps(Path(temporary))
        print(f"\nNo file is kept without {argument('out', 'FOLDER')}.")
        return
    path = StoragePath.of(out)
    if not path.is_local or (path.exists() and (not path.is_folder() or path.children())):
        raise RaytrainError(f"the demo needs a new or empty local folder, which {path} is not")
    folder = Path(path.path)
    folder.mkdir(parents=True, exist_ok=True)
    _run_steps(folder)
    print(f"\nThe files are in {printable(path)}; open report.html.")


def _show(command: str, result: object) -> None:
    print(f"\n$ raytrain {command}\n{result}", flush=True)


def _run_steps(folder: Path) -> None:
    print(
        "These reviews are generated, with planted tastes and aspects. "
        "The errors say nothing about real data."
    )
    films = synthetic.write(folder / "films.jsonl", _REVIEWS, _WORLD, "films")
    books = synthetic.write(folder / "books.jsonl", _REVIEWS, _WORLD, "books")

    one_domain = prepare(films, folder / "films")
    _show("prepare films.jsonl --out films", one_domain)
    aae_rs = train("aae-rs", one_domain, folder / "aae-rs")
    _show("train aae-rs films --out aae-rs", aae_rs)
    _show("evaluate aae-rs", evaluate(aae_rs))

    two_domains = prepare(films, folder / "both", auxiliary=books, split="cold")
    _show("prepare films.jsonl --auxiliary books.jsonl --split cold --out both", two_domains)
    rb_jtf = train("rb-jtf", two_domains, folder / "rb-jtf")
    _show("train rb-jtf both --out rb-jtf", rb_jtf)
    _show("evaluate rb-jtf", evaluate(rb_jtf))

    model = load(rb_jtf)
    assert model.test_rows is not None
    user = model.test_rows["user"][0].as_py()  # Known from books alone.
    best = model.recommend(user, top=3)
    _show(f"recommend rb-jtf --user {user} --top 3", frame_table(best))
    item = best["item"][0]
    _show(f"explain rb-jtf --user {user} --item {item}", model.explain(user, item))
    report([aae_rs, rb_jtf], folder / "report.html")
    _show("report aae-rs rb-jtf --out report.html", "report.html")
