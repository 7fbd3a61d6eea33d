"""What a page is made of. Everything is plain data; the template escapes it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

WIDTH, HEIGHT = 440, 250
LEFT, RIGHT, TOP, BOTTOM = 60, 422, 12, 206
_MOST_POINTS = 600


@dataclass(frozen=True)
class Table:
    caption: str
    header: list[str]
    rows: list[list[Any]]
    note: str = ""


@dataclass(frozen=True)
class Series:
    name: str
    points: Sequence[tuple[Any, float]]
    line: bool = True


@dataclass(frozen=True)
class Chart:
    title: str
    x_label: str
    y_label: str
    series: list[Series]
    categories: Sequence[Any] | None = None  # Evenly spaced values of x. None: x is a number.
    log_x: bool = False
    log_y: bool = False

    def layout(self) -> dict[str, Any]:
        """Ticks and points, in pixels."""
        finite = [[(x, y) for x, y in series.points if math.isfinite(y)] for series in self.series]
        y_axis = _Axis([y for points in finite for _, y in points], BOTTOM, TOP, log=self.log_y)
        if self.categories is None:
            x_axis = _Axis([x for points in finite for x, _ in points], LEFT, RIGHT, log=self.log_x)
            x_ticks = x_axis.ticks()
            placed = [[(x_axis(x), y_axis(y)) for x, y in points] for points in finite]
        else:
            step = (RIGHT - LEFT) / len(self.categories)
            x_ticks = [
                (LEFT + step * (k + 0.5), number(value)) for k, value in enumerate(self.categories)
            ]
            placed = [
                [(x_ticks[self.categories.index(x)][0], y_axis(y)) for x, y in points]
                for points in finite
            ]
        drawn = [
            (
                series,
                points[:: len(points) // _MOST_POINTS + 1]
                if series.line
                else list(dict.fromkeys(points)),
            )
            for series, points in zip(self.series, placed, strict=True)
        ]
        return {"x_ticks": x_ticks, "y_ticks": y_axis.ticks(), "series": drawn}


@dataclass(frozen=True)
class Section:
    title: str
    text: str = ""
    tables: list[Table] = field(default_factory=list)
    charts: list[Chart] = field(default_factory=list)
    listings: dict[str, str] = field(default_factory=dict)
    appendix: list[Table] = field(default_factory=list)


def number(value: Any) -> str:
    return f"{value:.4g}" if isinstance(value, float) else str(value)


class _Axis:
    def __init__(self, values: list[float], start: float, end: float, *, log: bool) -> None:
        values = values or [0.0]
        self.log = log and min(values) > 0 and max(values) > 20 * min(values)
        low, high = self._scaled(min(values)), self._scaled(max(values))
        # Rounding noise must look flat, not like a trend.
        margin = max((high - low) * 0.05, (2e-3 * abs(high) - (high - low)) / 2) or 1.0
        self.low, self.high, self.start, self.end = low - margin, high + margin, start, end

    def _scaled(self, value: float) -> float:
        return math.log10(value) if self.log else value

    def __call__(self, value: float) -> float:
        return round(
            self.start
            + (self._scaled(value) - self.low) / (self.high - self.low) * (self.end - self.start),
            1,
        )

    def ticks(self) -> list[tuple[float, str]]:
        rough = (self.high - self.low) / 6
        unit = 10 ** math.floor(math.log10(rough))
        step = (
            math.ceil(rough)
            if self.log
            else next(unit * k for k in (1, 2, 5, 10) if unit * k >= rough)
        )
        marks = [
            k * step for k in range(math.ceil(self.low / step), math.floor(self.high / step) + 1)
        ]
        return [
            (self(value), f"{value:.5g}")
            for value in (10.0**mark if self.log else mark for mark in marks)
        ]
