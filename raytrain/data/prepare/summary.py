"""What `prepare` read, merged, dropped and made."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from raytrain.data import layout
from raytrain.data.prepare.config import split_column
from raytrain.io.paths import StoragePath
from raytrain.io.printing import printable
from raytrain.text import DOMAINS

SHOWN_ASPECTS = 12
_LABELS = {
    "read": "rows read",
    "skipped": "  skipped",
    "off_scale": "    as off the rating scale",
    "filtered": "  left out by the filter",
    "merged": "  merged as repeats",
    "merged_across_splits": "    into a valid or test row",
    "also_in_target": "  left out as also in the target",
    "dropped": "  dropped by the k-core",
    "reviews": "reviews",
    "train": "  train",
    "valid": "  valid",
    "test": "  test",
    "copies": "  copies, kept with their original",
    "users": "users",
    "items": "items in train or valid",
}
_SHOWN_ONLY_IF_ANY = ("off_scale", "filtered", "merged_across_splits", "also_in_target", "copies")


@dataclass(frozen=True)
class Summary:
    """The result of `prepare`. It can be passed wherever DATA's path is needed.

    `counts` and `aspects` are by domain. In `counts`, `read` is the sum of `skipped`, `filtered`,
    `merged`, `also_in_target`, `dropped` and `reviews`. `off_scale` is a part of `skipped`, and
    `merged_across_splits` is a part of `merged`.
    """

    path: StoragePath
    counts: dict[str, dict[str, int]]
    aspects: dict[str, list[str]]
    n_items: int
    n_words: int
    shared_users: int
    split: str = "random"
    """The split that was used."""

    def __fspath__(self) -> str:
        return str(self.path)

    def __str__(self) -> str:
        lines = [f"Prepared {self.path}", *self._count_lines(), *self._aspect_lines()]
        if self.split == "files":
            lines.append("The split is the input's own, by its files")
        if column := split_column(self.split):
            lines.append(f"The split is the input's own, by its column {column!r}")
        if any(counts["skipped"] for counts in self.counts.values()):
            skipped = self.path / layout.SKIPPED
            lines.append(f"The skipped rows' places and reasons are in {skipped}")
        return "\n".join(map(printable, lines))

    def _count_lines(self) -> Iterator[str]:
        domains = [domain for domain in DOMAINS if domain in self.counts]
        if len(domains) > 1:
            yield _table_row("", domains)
        for key, label in _LABELS.items():
            values = [self.counts[domain][key] for domain in domains]
            if any(values) or key not in _SHOWN_ONLY_IF_ANY:
                yield _table_row(label, [f"{value:,}" for value in values])
        if len(domains) > 1:
            yield _table_row("users in both domains", [f"{self.shared_users:,}"])
        yield _table_row("words in the vocabulary", [f"{self.n_words:,}"])

    def _aspect_lines(self) -> Iterator[str]:
        for domain, names in self.aspects.items():
            title = f"{domain} aspects" if len(self.aspects) > 1 else "aspects"
            line = f"{title}: {', '.join(names[:SHOWN_ASPECTS]) or 'none'}"
            if len(names) > SHOWN_ASPECTS:
                line += f" and {len(names) - SHOWN_ASPECTS} more"
            yield line


def _table_row(label: str, cells: Sequence[str]) -> str:
    return f"{label:<36}" + "".join(f"{cell:>13}" for cell in cells)
