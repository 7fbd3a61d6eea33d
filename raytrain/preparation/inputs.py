"""The files or tables of each domain, and how they are read."""

from dataclasses import dataclass
from typing import Any

from raytrain import formats
from raytrain.errors import RaytrainError
from raytrain.formats.table_sources import is_table
from raytrain.storage import Place


@dataclass(frozen=True)
class DomainInput:
    sources: list[formats.Source]
    addresses: list[str] | None  # None if any is a table in memory.
    options: formats.ReadOptions

    @classmethod
    def open(cls, given: formats.Inputs, options: formats.ReadOptions) -> "DomainInput":
        sources = formats.open_sources(given, options)
        listed = as_list(given)
        return cls(
            sources,
            None if any(map(is_table, listed)) else [str(Place.of(each)) for each in listed],
            options,
        )

    def places(self) -> list[Place]:
        """Files and folders that every node must see. The first file stands in for a glob."""
        named = [*self.addresses, self.sources[0].name] if self.addresses else []
        return [
            place for place in map(Place, dict.fromkeys(named)) if place.is_local and place.exists()
        ]


def as_list(given: Any) -> list[Any]:
    return [] if given is None else list(given) if isinstance(given, list | tuple) else [given]


def open_domains(
    files: formats.Inputs,
    auxiliary: formats.Inputs,
    split_column: str | None,
    auxiliary_where: Any,
    **reading: Any,
) -> list[DomainInput]:
    """The target domain, and the auxiliary one if there is any. `auxiliary_where` alone picks it from `files`."""
    options = formats.ReadOptions.checked(reading, "prepare")
    if options.business:
        options = options.model_copy(update={"business": str(Place.of(options.business))})
    columns = {role: name for role, name in options.columns.items() if role != "split"}
    if options.columns.get("split") not in (None, "", split_column):
        raise RaytrainError(f"to split by a column, pass --split column:{options.columns['split']}")
    target = options.model_copy(update={"columns": {**columns, "split": split_column or ""}})
    domains = [DomainInput.open(files, target)]
    if as_list(auxiliary) or auxiliary_where:
        settings = {
            **options.model_dump(),
            "columns": {**columns, "split": ""},
            "where": auxiliary_where,
        }
        other = formats.ReadOptions.checked(settings, "the auxiliary domain")
        domains.append(DomainInput.open(as_list(auxiliary) or files, other))
        _refuse_overlap(*domains)
    return domains


def _refuse_overlap(target: DomainInput, auxiliary: DomainInput) -> None:
    """Every auxiliary row is for training, so a file in both domains would give away the test rows."""
    if target.addresses is None or (
        target.options.where and auxiliary.options.where not in ((), target.options.where)
    ):
        return
    for name in {source.name for source in target.sources} & {
        source.name for source in auxiliary.sources
    }:
        raise RaytrainError(
            f"{name} is in both domains, which would put its test reviews in training; "
            "to take two domains from one file, give each its own filter with --where and --auxiliary-where"
        )


def recorded(domains: list[DomainInput]) -> dict[str, Any]:
    """The arguments of `prepare` that open the same again."""
    target, *others = domains
    return {
        "files": target.addresses,
        "auxiliary": others[0].addresses if others else [],
        "columns": {role: name for role, name in target.options.columns.items() if role != "split"},
        "where": list(target.options.where),
        "auxiliary_where": list(others[0].options.where) if others else [],
        "business": target.options.business,
        "time_format": target.options.time_format,
        "encoding": target.options.encoding,
    }
