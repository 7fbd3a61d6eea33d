"""What a page is made of. Everything is plain data, which the template escapes."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

# A chart's size, and the edges of its plot, in pixels.
WIDTH = 440
HEIGHT = 250
LEFT = 60
RIGHT = 422
TOP = 12
BOTTOM = 206
_MOST_POINTS = 600


@dataclass(frozen=True)
class HtmlTable:
    """A table that the reader can sort."""

    caption: str
    header: list[str]
    rows: list[list[Any]]
    note: str = ""


@dataclass(frozen=True)
class Series:
    """The (x, y) points of one colour in a chart, joined by a line or scattered."""

    name: str
    points: Sequence[tuple[Any, float]]
    line: bool = True


@dataclass(frozen=True)
class Chart:
    """A plot. An axis that may be logarithmic is so only if its values span a wide range."""

    title: str
    x_label: str
    y_label: str
    series: list[Series]
    categories: Sequence[Any] | None = None  # Evenly spaced values of x. None: x is a number.
    log_x: bool = False
    log_y: bool = False

    def layout(self) -> dict[str, Any]:
        """Return the ticks, and each series with its points, in pixels."""
        finite = [[(x, y) for x, y in each.points if math.isfinite(y)] for each in self.series]
        every_point = [point for points in finite for point in points]
        y_axis = _Axis([y for _, y in every_point], BOTTOM, TOP, log=self.log_y)
        x_axis: _Axis | _CategoryAxis
        if self.categories is None:
            x_axis = _Axis([x for x, _ in every_point], LEFT, RIGHT, log=self.log_x)
        else:
            x_axis = _CategoryAxis(self.categories)

        drawn = []
        for series, points in zip(self.series, finite, strict=True):
            pixels = [(x_axis.pixel(x), y_axis.pixel(y)) for x, y in points]
            if series.line:
                drawn.append((series, pixels[:: len(pixels) // _MOST_POINTS + 1]))
            else:
                drawn.append((series, list(dict.fromkeys(pixels))))
        return {"x_ticks": x_axis.ticks(), "y_ticks": y_axis.ticks(), "series": drawn}


@dataclass(frozen=True)
class Section:
    """A heading with what stands under it. `listings` are preformatted texts, by caption."""

    title: str
    text: str = ""
    tables: list[HtmlTable] = field(default_factory=list)
    charts: list[Chart] = field(default_factory=list)
    listings: dict[str, str] = field(default_factory=dict)
    appendix: list[HtmlTable] = field(default_factory=list)


def number(value: Any) -> str:
    """Spell a setting's value, a float with four significant digits."""
    return f"{value:.4g}" if isinstance(value, float) else str(value)


class _CategoryAxis:
    def __init__(self, categories: Sequence[Any]) -> None:
        self.categories = categories

    def pixel(self, value: Any) -> float:
        step = (RIGHT - LEFT) / len(self.categories)
        return LEFT + step * (self.categories.index(value) + 0.5)

    def ticks(self) -> list[tuple[float, str]]:
        return [(self.pixel(value), number(value)) for value in self.categories]


class _Axis:
    def __init__(self, values: list[float], start: float, end: float, *, log: bool) -> None:
        values = values or [0.0]
        self.start = start
        self.end = end
        self.log = log and min(values) > 0 and max(values) > 20 * min(values)
        low = self._scaled(min(values))
        high = self._scaled(max(values))
        least_range = 2e-3 * abs(high)  # Rounding noise must look flat, not like a trend.
        margin = max((high - low) * 0.05, (least_range - (high - low)) / 2) or 1.0
        self.low = low - margin
        self.high = high + margin

    def _scaled(self, value: float) -> float:
        return math.log10(value) if self.log else value

    def pixel(self, value: float) -> float:
        fraction = (self._scaled(value) - self.low) / (self.high - self.low)
        return round(self.start + fraction * (self.end - self.start), 1)

    def ticks(self) -> list[tuple[float, str]]:
        least_step = (self.high - self.low) / 6
        if self.log:
            step: float = math.ceil(least_step)
        else:
            unit = 10 ** math.floor(math.log10(least_step))
            step = next(unit * k for k in (1, 2, 5, 10) if unit * k >= least_step)
        multiples = range(math.ceil(self.low / step), math.floor(self.high / step) + 1)
        values = [10.0 ** (k * step) if self.log else k * step for k in multiples]
        return [(self.pixel(value), f"{value:.5g}") for value in values]
