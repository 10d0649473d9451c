"""The report's charts, as inline SVG and HTML, so that the page needs no script and no image."""

import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from asrbatch.report.markup import Markup, join, tag

_WIDTH, _HEIGHT = 480, 220
_LEFT, _RIGHT, _TOP, _BOTTOM = 58, 466, 10, 180
_BINS = 40
_MOST_COLUMNS = 520
# Past this ratio of the longest to the median, a linear axis would show one bar.
_LOGARITHMIC_FROM = 12

Scale = Callable[[float], float]


def ranking(rows: Iterable[tuple[Any, float, str]], most: float = 0) -> Markup:
    """A bar for each (label, amount, caption), which is full at `most` or the greatest amount."""
    rows = list(rows)
    most = most or max((amount for _, amount, _ in rows), default=1)
    cells = []
    for label, amount, caption in rows:
        bar = tag("i", style=f"width:{100 * amount / most:.1f}%")
        cells += [tag("span", label, class_="label"), tag("span", caption, class_="amount")]
        cells.append(tag("span", bar))
    return tag("div", *cells, class_="ranking")


def histogram(seconds: np.ndarray) -> Markup:
    """How many utterances have each duration."""
    shortest, longest = float(seconds.min()), float(seconds.max())
    if longest > _LOGARITHMIC_FROM * np.median(seconds):
        powers = range(math.floor(math.log10(shortest)), math.floor(math.log10(longest)) + 2)
        ticks = [10.0**power for power in powers]
        edges = np.geomspace(ticks[0], ticks[-1], _BINS + 1)
        by_power = _scale(powers[0], powers[-1], _LEFT, _RIGHT)
        x, unit = (lambda value: by_power(math.log10(value))), "seconds (logarithmic)"
    else:
        ticks = _round_ticks(0, longest, 7)
        bins_per_tick = 5 if len(seconds) < 1000 else 10
        edges = np.linspace(0, ticks[-1], bins_per_tick * (len(ticks) - 1) + 1)
        x, unit = _scale(0, ticks[-1], _LEFT, _RIGHT), "seconds"
    counts, _ = np.histogram(seconds.clip(edges[0], edges[-1]), edges)
    levels = _round_ticks(0, max(4, counts.max()), 4)
    y = _scale(0, levels[-1], _BOTTOM, _TOP)
    bars = (
        _bar(x(low), x(high), y(0), y(count), f"{low:,.4g} to {high:,.4g} s: {count:,}")
        for low, high, count in zip(edges, edges[1:], counts, strict=False)
        if count
    )
    return _chart("Utterances by duration", bars, {t: x(t) for t in ticks}, levels, y, unit)


def columns(name: str, values: np.ndarray, marks: np.ndarray | None = None) -> Markup:
    """A bar for each column of the features, and perhaps a mark to compare it with."""
    both = values if marks is None else np.concatenate([values, marks])
    levels = _round_ticks(min(0, both.min()), max(0, both.max()), 5)
    x, y = (
        _scale(-0.5, len(values) - 0.5, _LEFT, _RIGHT),
        _scale(levels[0], levels[-1], _BOTTOM, _TOP),
    )
    step, shapes = math.ceil(len(values) / _MOST_COLUMNS), []
    for n in range(0, len(values), step):
        left, right = x(n - 0.5), x(min(n + step, len(values)) - 0.5)
        shapes.append(_bar(left, right, y(0), y(values[n]), f"column {n}: {values[n]:.4g}"))
        if marks is not None:
            shapes.append(
                tag("path", d=f"M{left:.1f} {y(marks[n]):.1f}H{right:.1f}", class_="mark")
            )
    ticks = _round_ticks(0, max(8, len(values) - 1), 8)
    return _chart(name, shapes, {t: x(t) for t in ticks if t < len(values)}, levels, y, "column")


def _scale(low: float, high: float, start: float, end: float) -> Scale:
    return lambda value: start + (value - low) * (end - start) / (high - low)


def _round_ticks(low: float, high: float, most: int) -> list[float]:
    """Multiples of 1, 2 or 5 times a power of ten, that take in `low` and `high`."""
    high = high if high > low else low + 1
    least = (high - low) / most
    power = 10.0 ** math.floor(math.log10(least))
    step = next(power * factor for factor in (1, 2, 5, 10) if power * factor >= least * 0.999)
    return [n * step for n in range(math.floor(low / step), math.ceil(high / step) + 1)]


def _number(value: float) -> str:
    return f"{value:,.7g}".replace("-", "−", value < 0) if abs(value) < 1e7 else f"{value:.2g}"


def _bar(left: float, right: float, base: float, level: float, hint: str) -> Markup:
    gap = (right - left) * 0.08
    height = max(abs(base - level), 1)  # so that one utterance in a million still shows
    top = base - height if level <= base else base
    box = {"x": left + gap, "y": top, "width": right - left - 2 * gap, "height": height}
    return tag("rect", tag("title", hint), **{key: f"{n:.2f}" for key, n in box.items()})


def _chart(
    name: str,
    shapes: Iterable[Markup],
    ticks: dict[float, float],
    levels: Sequence[float],
    y: Scale,
    unit: str,
) -> Markup:
    grid = "".join(f"M{_LEFT} {y(level):.1f}H{_RIGHT}" for level in levels)
    labels = [
        *(tag("text", _number(v), x=_LEFT - 6, y=f"{y(v) + 4:.1f}", class_="end") for v in levels),
        *(tag("text", _number(v), x=f"{x:.1f}", y=_BOTTOM + 16) for v, x in ticks.items()),
        tag("text", unit, x=(_LEFT + _RIGHT) // 2, y=_HEIGHT - 6),
    ]
    drawing = join([tag("path", d=grid, class_="grid"), *shapes, *labels])
    return tag("svg", drawing, viewBox=f"0 0 {_WIDTH} {_HEIGHT}", role="img", aria_label=name)
