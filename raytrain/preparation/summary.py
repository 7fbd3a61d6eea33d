"""What `prepare` read, merged, dropped and made."""

from dataclasses import dataclass
from typing import Any

from raytrain.storage import Place
from raytrain.text import DOMAINS

SHOWN_ASPECTS = 12
_ROWS = {
    "read": "rows read",
    "skipped": "  skipped as broken",
    "filtered": "  left out by the filter",
    "merged": "  merged as repeats",
    "dropped": "  dropped by the k-core",
    "reviews": "reviews",
    "train": "  train",
    "valid": "  valid",
    "test": "  test",
    "copies": "  copies, kept with their original",
    "users": "users",
}
_ONLY_IF_ANY = ("filtered", "copies")


@dataclass(frozen=True)
class Summary:
    """`counts` and `aspects` are by domain. Rows read are the sum of skipped, filtered, merged, dropped and reviews."""

    path: Place
    counts: dict[str, dict[str, int]]
    aspects: dict[str, list[str]]
    n_items: int
    n_words: int
    shared_users: int

    def __fspath__(self) -> str:
        return str(self.path)

    def __str__(self) -> str:
        domains = [domain for domain in DOMAINS if domain in self.counts]
        lines = [f"Prepared {self.path}"]
        if len(domains) > 1:
            lines.append(_line("", domains))
        for key, label in _ROWS.items():
            values = [self.counts[domain][key] for domain in domains]
            if any(values) or key not in _ONLY_IF_ANY:
                lines.append(_line(label, [f"{value:,}" for value in values]))
        lines.append(
            _line(
                "items in train or valid",
                [f"{self.counts[domain]['items']:,}" for domain in domains],
            )
        )
        if len(domains) > 1:
            lines.append(_line("users in both domains", [f"{self.shared_users:,}"]))
        lines.append(_line("words in the vocabulary", [f"{self.n_words:,}"]))
        for domain, names in self.aspects.items():
            shown = (
                ", ".join(
                    name if name.isprintable() else repr(name) for name in names[:SHOWN_ASPECTS]
                )
                or "none"
            )
            more = f" and {len(names) - SHOWN_ASPECTS} more" if len(names) > SHOWN_ASPECTS else ""
            lines.append(f"{f'{domain} ' if len(domains) > 1 else ''}aspects: {shown}{more}")
        if any(counts["skipped"] for counts in self.counts.values()):
            lines.append(
                f"The skipped rows' places and reasons are in {self.path / 'skipped.parquet'}"
            )
        return "\n".join(lines)


def _line(label: str, cells: list[Any]) -> str:
    return f"{label:<36}" + "".join(f"{cell:>13}" for cell in cells)
