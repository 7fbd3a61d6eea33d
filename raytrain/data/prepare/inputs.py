"""The files or tables of each domain, and how they are read."""

from dataclasses import dataclass, replace
from typing import Any

from raytrain.data import readers
from raytrain.data.prepare.config import split_column
from raytrain.data.prepare.given_splits import parts_by_name
from raytrain.data.prepare.work import SPLITS, TEST, TRAIN, VALID
from raytrain.data.readers.locating import expand_glob
from raytrain.data.readers.scales import Scale, ScaleLike, parse_scale
from raytrain.data.readers.sources import is_path
from raytrain.errors import RaytrainError, argument
from raytrain.io.paths import StoragePath
from raytrain.io.progress import say


@dataclass(frozen=True)
class DomainInput:
    """One domain's opened files and tables."""

    sources: list[readers.Source]
    options: readers.ReadOptions
    scale: Scale | None
    """The scale that the user gave."""
    parts: list[int] | None = None
    """In a split by files, TRAIN, VALID or TEST for each source."""

    @property
    def has_split_column(self) -> bool:
        """Whether any source has a column that is read as the split."""
        return any("split" in source.columns for source in self.sources)

    def files(self) -> list[str]:
        """Return the addresses of the sources that are not tables in memory."""
        return [source.name for source in self.sources if "/" in source.name]


@dataclass(frozen=True)
class InputRequest:
    """The arguments of `prepare` that say what to read. Each input is a list."""

    files: list[readers.Input]
    valid: list[readers.Input]
    test: list[readers.Input]
    auxiliary: list[readers.Input]
    options: readers.ReadOptions
    auxiliary_options: readers.ReadOptions
    scale: Scale | None
    auxiliary_scale: Scale | None

    @classmethod
    def checked(
        cls,
        files: readers.Inputs,
        *,
        valid: readers.Inputs,
        test: readers.Inputs,
        auxiliary: readers.Inputs,
        auxiliary_where: Any,
        scale: ScaleLike,
        auxiliary_scale: ScaleLike,
        **reading: Any,
    ) -> "InputRequest":
        """Validate the arguments. `auxiliary_where` alone picks a second domain from `files`."""
        options = readers.ReadOptions.checked(reading, "prepare")
        if options.business:
            options = options.model_copy(update={"business": str(StoragePath.of(options.business))})
        auxiliary_settings = {**options.model_dump(), "where": auxiliary_where}
        auxiliary_options = readers.ReadOptions.checked(auxiliary_settings, "the auxiliary domain")
        auxiliary_inputs = _as_list(auxiliary)
        if auxiliary_options.where and not auxiliary_inputs:
            auxiliary_inputs = _as_list(files)
        if auxiliary_scale is not None and not auxiliary_inputs:
            raise RaytrainError(
                f"{argument('auxiliary_scale')} needs a second domain; "
                f"add it with {argument('auxiliary')}"
            )
        return cls(
            files=_as_list(files),
            valid=_as_list(valid),
            test=_as_list(test),
            auxiliary=auxiliary_inputs,
            options=options,
            auxiliary_options=auxiliary_options,
            scale=parse_scale(scale),
            auxiliary_scale=parse_scale(auxiliary_scale, "auxiliary_scale"),
        )

    def open(self, split: str | None) -> list[DomainInput]:
        """Open the target domain, and the auxiliary one if there is any."""
        domains = [self._open_target(split)]
        if self.auxiliary:
            options = _with_split_column(self.auxiliary_options, None)
            sources = readers.open_sources(self.auxiliary, options, table_name="auxiliary table")
            domains.append(DomainInput(sources, options, self.auxiliary_scale))
        return domains

    def places(self) -> list[StoragePath]:
        """Return every file and folder that was named, and those that the globs match."""
        given = [*self.files, *self.valid, *self.test, *self.auxiliary, self.options.business]
        paths = [path for path in given if is_path(path)]
        return [place for path in paths for place in expand_glob(path)]

    def recorded(self) -> dict[str, Any]:
        """Return the arguments of `prepare` that read the same again.

        `files` is None if any input is a table or a Dataset, as nothing can be repeated then.
        """
        inputs = [*self.files, *self.valid, *self.test, *self.auxiliary]
        has_table = not all(map(is_path, inputs))
        columns = self.options.columns
        return {
            "files": None if has_table else _addresses(self.files),
            "valid": _addresses(self.valid),
            "test": _addresses(self.test),
            "auxiliary": _addresses(self.auxiliary),
            "columns": {role: name for role, name in columns.items() if role != "split"},
            "where": list(self.options.where),
            "auxiliary_where": list(self.auxiliary_options.where),
            "business": self.options.business,
            "time_format": self.options.time_format,
            "encoding": self.options.encoding,
            "scale": _ends(self.scale),
            "auxiliary_scale": _ends(self.auxiliary_scale),
        }

    def _open_target(self, split: str | None) -> DomainInput:
        column = split_column(split)
        role_column = self.options.columns.get("split")
        if role_column not in (None, "", column):
            raise RaytrainError(
                f"to split by a column, pass {argument('split', f'column:{role_column}')}"
            )
        has_held_out = bool(self.valid or self.test)
        if has_held_out and split not in (None, "files"):
            raise RaytrainError(
                f"{argument('valid')} and {argument('test')} give the split themselves, "
                f"so they can't be combined with {argument('split', split)}"
            )
        options = _with_split_column(self.options, column)
        may_have_column = split is None and role_column is None and not has_held_out
        sources = readers.open_sources(self.files, options, find_split_column=may_have_column)
        target = DomainInput(sources, options, self.scale)
        if has_held_out:
            return self._with_held_out(target)
        if split in (None, "files"):
            return replace(target, parts=_named_parts(sources, is_asked=split == "files"))
        return target

    def _with_held_out(self, target: DomainInput) -> DomainInput:
        """Add the sources of `valid` and `test`. A file that `files` also holds is read once."""
        names = [source.name for source in target.sources]
        sources = dict(zip(names, target.sources, strict=True))
        parts = {
            name: part or TRAIN for name, part in zip(names, parts_by_name(names), strict=True)
        }
        held_out: set[str] = set()
        for part, inputs in ((VALID, self.valid), (TEST, self.test)):
            if not inputs:
                continue
            table_name = f"{SPLITS[part]} table"
            for source in readers.open_sources(inputs, target.options, table_name=table_name):
                if source.name in held_out:
                    raise RaytrainError(
                        f"{source.name} is given to both {argument('valid')} and {argument('test')}"
                    )
                held_out.add(source.name)
                sources[source.name] = source
                parts[source.name] = part
        return replace(target, sources=list(sources.values()), parts=list(parts.values()))


def _named_parts(sources: list[readers.Source], *, is_asked: bool) -> list[int] | None:
    """Return each source's part if their names hold a split. With `is_asked`, they must."""
    names = [source.name for source in sources]
    parts = parts_by_name(names)
    loose_parts = parts_by_name(names, strict=False)
    if is_asked and not any(parts):
        parts = loose_parts
    if is_asked and not any(parts):
        raise RaytrainError(
            f"{argument('split', 'files')} needs files or folders named train, valid and test; "
            f"name the held-out ones with {argument('valid')} and {argument('test')}"
        )
    if not any(parts):
        if any(loose_parts):
            say(
                "The files' names differ in more than train and test, so they are not taken for a "
                f"split. If they are one, pass {argument('split', 'files')}"
            )
        return None
    if None in parts:
        raise RaytrainError(
            f"the files' names hold a split, but {names[parts.index(None)]} is in none of its "
            f"parts. Leave that file out, name the held-out files with {argument('valid')} and "
            f"{argument('test')}, or draw a new split with {argument('split', 'random')}"
        )
    return [part or TRAIN for part in parts]


def _with_split_column(options: readers.ReadOptions, column: str | None) -> readers.ReadOptions:
    return options.model_copy(update={"columns": {**options.columns, "split": column or ""}})


def _as_list(given: Any) -> list[Any]:
    if given is None:
        return []
    return list(given) if isinstance(given, list | tuple) else [given]


def _addresses(inputs: list[readers.Input]) -> list[str] | None:
    if not all(map(is_path, inputs)):
        return None
    return [str(StoragePath.of(path)) for path in inputs]


def _ends(scale: Scale | None) -> list[float] | None:
    return [scale.low, scale.high] if scale else None
