"""Draws one utterance, from its waveform to its normalised splice, on one time axis.

The figure is made without pyplot, so no backend is chosen, and a notebook shows it only as a
cell's value.
"""

import io
import unicodedata
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from asrbatch import files
from asrbatch.errors import UsageError, redact
from asrbatch.features.extractor import Legend
from asrbatch.phrases import counted
from asrbatch.recipe import Recipe
from asrbatch.report.fonts import choose_fonts, spell_out
from asrbatch.report.readable import ReadableDataset
from asrbatch.report.stages import Stages, Strip, gather

IMAGE_FORMATS = ("png", "svg", "pdf", "jpg", "jpeg", "webp")
_DPI = 100
# In inches.
_WIDTH, _LEFT, _RIGHT = 10.0, 0.8, 0.85
_PANEL, _ABOVE_PANEL, _BELOW, _LINE = 1.15, 0.32, 0.55, 0.21
_LAST_PANEL = 1.43  # a pixel for each column of the default splice
_LINE_CHARACTERS, _MOST_LINES = 105, 3


class Picture(Figure):
    """A matplotlib figure that a notebook can show whatever the backend."""

    notes: list[str]  # what is not drawn, and why

    def _repr_png_(self) -> bytes:
        return _encode(self, "png")


class _Panel(NamedTuple):
    title: str
    unit: str
    strip: Strip
    signed: bool = False
    row_height: float = 1.0
    limit: float | None = None


def plot_utterance(
    data: ReadableDataset,
    id: str,
    image: files.PathLike | None = None,
    *,
    start: float | None = None,
    end: float | None = None,
    audio: files.PathLike | None = None,
) -> Picture:
    """Draw an utterance's waveform, spectrogram, log-mel, MFCC and normalised splice.

    `start` and `end` are seconds within it; without `end`, 30 s at most are drawn. `audio` is
    where its recording is now, if that has moved. With `image`, the figure is saved there too.
    """
    target = None if image is None else files.resolve(image)
    format = target and _image_format(target)
    stages = gather(data, str(id), start, end, None if audio is None else files.resolve(audio))
    figure = _draw(stages, data.recipe)
    if target and format:
        files.write(target, _encode(figure, format), tidy=True)
    return figure


def _image_format(location: str) -> str:
    format = location.rpartition(".")[2].lower()
    if format not in IMAGE_FORMATS:
        endings = ", ".join(f".{known}" for known in IMAGE_FORMATS)
        raise UsageError(f"{location} is not an image's name; end it with one of {endings}")
    return format


def _encode(figure: Figure, format: str) -> bytes:
    encoded = io.BytesIO()
    figure.savefig(encoded, format=format, dpi=_DPI)
    return encoded.getvalue()


def _panels(stages: Stages, recipe: Recipe) -> list[_Panel]:
    stored, base = stages.stored, recipe.dim // (recipe.delta_order + 1)
    own = stored._replace(values=stored.values[:, :base])
    strips = stages.computed | {recipe.front_end: own}
    panels = [
        _feature_panel(stage.legend, strips[stage], stage is recipe.front_end)
        for stage in recipe.front_end.stages()
        if stage in strips
    ]
    if recipe.delta_order:
        deltas = stored._replace(values=stored.values[:, base:])
        panels.append(
            _Panel(f"Deltas to order {recipe.delta_order} (stored)", "column", deltas, True)
        )
    title = "Normalised features"
    if len(recipe.offsets) > 1:
        title = f"Normalised splice: {len(recipe.offsets)} frames of {recipe.dim} values"
    if recipe.subsample > 1:
        title += f", one in {recipe.subsample} kept"
    return [*panels, _Panel(title, "column", stages.normalized, True, limit=3)]


def _feature_panel(legend: Legend, strip: Strip, stored: bool) -> _Panel:
    values = strip.values.copy()
    values[:, : legend.first_column] = values[:, [legend.first_column]]
    title, strip = legend.title + " (stored)" * stored, strip._replace(values=values)
    return _Panel(title, legend.axis, strip, legend.signed, row_height=legend.column_height)


def _heading(stages: Stages) -> tuple[list[tuple[str, dict[str, Any]]], list[str]]:
    """The lines above the panels, each with its style, and the fonts for them."""
    row = stages.row
    facts = [f"speaker {row['speaker']}"] * (row["speaker"] is not None)
    facts += [f"{row['seconds']:,.2f} s", counted(row["frames"], "frame")]
    if row["start"] or row["end"] >= 0:
        facts.append(f"from {row['start']:,.2f} s of its recording")
    if row["speed"] != 1:
        facts.append(f"speed {row['speed']:g}")
    quiet = {"size": 9, "alpha": 0.7}
    stages.notes[:] = map(redact, stages.notes)
    texts: list[tuple[str, dict[str, Any]]] = [
        (row["id"], {"size": 11}),
        (row["text"] or "", {"size": 10}),
        (", ".join(facts), quiet),
    ]
    enough = _LINE_CHARACTERS * _MOST_LINES + 1
    texts = [(unicodedata.normalize("NFC", text[: 3 * enough]), style) for text, style in texts]
    families, missing = choose_fonts("".join([*(text for text, _ in texts), *stages.notes]))
    if missing:
        stages.notes.append(
            "Characters that no installed font has are spelled out; "
            "for Korean, install Nanum Gothic or Noto Sans CJK."
        )
    texts += [(note, {"size": 9, "color": "#b45309"}) for note in stages.notes]
    lines = [
        (line, style)
        for text, style in texts
        for line in _wrap(spell_out(text, missing), _LINE_CHARACTERS * 10 / style["size"])
    ]
    return lines, families


def _wrap(text: str, room: float) -> list[str]:
    """Into at most _MOST_LINES. Unlike textwrap, it allows for capitals and wide scripts."""
    lines: list[str] = []
    while text and len(lines) < _MOST_LINES:
        widths = np.cumsum([_breadth(character) for character in text[: int(room) + 1]])
        fits = int(np.searchsorted(widths, room, "right"))
        if fits < len(text) and (space := text.rfind(" ", fits // 2, fits + 1)) > 0:
            fits = space
        lines.append(text[:fits])
        text = text[fits:].lstrip()
    return [*lines[:-1], lines[-1] + " …"] if text else lines


def _breadth(character: str) -> float:
    if unicodedata.east_asian_width(character) in "WF":
        return 1.7
    return 1.25 if character.isupper() else 1.1 if character.isdigit() else 1.0


def _draw(stages: Stages, recipe: Recipe) -> Picture:
    panels, (lines, families) = _panels(stages, recipe), _heading(stages)
    count, top = len(panels) + (stages.waveform is not None), _LINE * (len(lines) + 0.7)
    heights = [_PANEL] * (count - 1) + [_LAST_PANEL]
    height = top + sum(heights) + count * _ABOVE_PANEL + _BELOW
    figure = Picture(figsize=(_WIDTH, height), dpi=_DPI)
    figure.set_layout_engine("none")
    figure.notes = stages.notes
    for number, (line, style) in enumerate(lines):
        place = _LEFT / _WIDTH, 1 - _LINE * (number + 1.4) / height
        figure.text(*place, line, family=families, parse_math=False, usetex=False, **style)
    axes: list[Axes] = []
    for tall in heights:
        top += _ABOVE_PANEL + tall
        box = _LEFT / _WIDTH, 1 - top / height, 1 - (_LEFT + _RIGHT) / _WIDTH, tall / height
        axes.append(figure.add_axes(box, sharex=axes[0] if axes else None))
        axes[-1].tick_params(labelsize=8, labelbottom=len(axes) == count)
        axes[-1].grid(False)
    if stages.waveform:
        _draw_waveform(axes[0], stages.waveform)
    for panel, each in zip(panels, axes[-len(panels) :], strict=True):
        _draw_panel(figure, each, panel)
    axes[-1].set_xlim(stages.start, stages.end)
    axes[-1].ticklabel_format(axis="x", style="plain", useOffset=False)
    axes[-1].set_xlabel("seconds", size=9)
    return figure


def _name(axes: Axes, title: str, unit: str) -> None:
    axes.set_title(title, loc="left", size=9.5, pad=4)
    axes.set_ylabel(unit, size=9)
    axes.yaxis.set_label_coords(-0.065, 0.5)


def _draw_waveform(axes: Axes, strip: Strip) -> None:
    times = strip.first_s + strip.step_s * np.arange(len(strip.values))
    axes.fill_between(times, *strip.values.T, color="#2563a8", linewidth=0.5)
    peak = 1.08 * np.nanmax(abs(strip.values), initial=1)
    axes.set_ylim(-peak, peak)
    _name(axes, "Waveform", "int16 scale")


def _draw_panel(figure: Figure, axes: Axes, panel: _Panel) -> None:
    values, first_s, step_s = panel.strip
    # Neither the floor that digital silence lies on nor one click may use up the colours.
    above_floor = values[values > values.min()]
    low, high = np.percentile(above_floor if above_floor.size else values, [2, 99.9])
    high = high if high > low else low + 1
    if panel.signed:
        high = panel.limit or np.percentile(abs(values), 99) or 1
        low = -high
    times = first_s + step_s * np.array([-0.5, len(values) - 0.5])
    rows = panel.row_height * np.array([-0.5, values.shape[1] - 0.5])
    has_a_pixel_each = (
        len(values) < _DPI * (_WIDTH - 2) and values.shape[1] < _DPI * _LAST_PANEL + 1
    )
    image = axes.imshow(
        values.T,
        cmap="RdBu_r" if panel.signed else "magma",
        vmin=low,
        vmax=high,
        extent=(*times, *rows),
        origin="lower",
        aspect="auto",
        interpolation="nearest" if has_a_pixel_each or len(values) < _DPI else "hanning",
    )
    axes.yaxis.set_major_locator(MaxNLocator(4, integer=True, steps=[1, 2, 4, 5, 10]))
    scale = figure.colorbar(image, axes.inset_axes((1.012, 0, 0.012, 1)), ticks=MaxNLocator(4))
    scale.ax.tick_params(labelsize=8)
    _name(axes, panel.title, panel.unit)
