"""Brings options as Python callers and presets give them into one plain form."""

from contextlib import suppress
from typing import TYPE_CHECKING, Any

from asrbatch.corpus.options import CorpusOptions
from asrbatch.errors import DamagedStore, UsageError
from asrbatch.execution.options import WorkerOptions
from asrbatch.features.config import ALWAYS_ALLOWED
from asrbatch.features.custom import CustomExtractor
from asrbatch.features.extractor import Extractor
from asrbatch.features.logmel import LogMel
from asrbatch.features.options import FRONT_ENDS
from asrbatch.features.pitch import Pitch
from asrbatch.options import convert, declared, flag, refuse_unknown
from asrbatch.pipeline.options import Choices, RunOptions
from asrbatch.presets import PRESETS
from asrbatch.recipe import Recipe
from asrbatch.store.generation import current_generation, locate_out
from asrbatch.tokenizer.options import TokenizerOptions

if TYPE_CHECKING:
    pass

_OFF = ("speed", "min_duration")  # at their defaults, these do nothing
_OPTION_CLASSES = (
    *(Choices, Recipe, *FRONT_ENDS.values(), Pitch, TokenizerOptions),
    *(CorpusOptions, WorkerOptions, RunOptions),
)


def flatten(given: dict[str, Any]) -> dict[str, Any]:
    """Python may pass Mfcc(...), a dataset for `like`, and None for no tokenizer or any default.

    The word none turns off an option that is off by default, whatever a preset says.
    """
    given = {name: value for name, value in given.items() if name not in ALWAYS_ALLOWED}
    front_end = given.get("features")
    if isinstance(front_end, type):
        raise UsageError(f"features takes an instance, as in {front_end.__name__}(), not a class")
    if type(front_end.front_end if type(front_end) is Pitch else front_end) in FRONT_ENDS.values():
        assert isinstance(front_end, Extractor)
        given = front_end.identity() | given | {"features": front_end.kind}
    elif isinstance(front_end, Extractor):
        given["extractor"] = CustomExtractor.of(given.pop("features"))
    fields = {
        name: field for owner in _OPTION_CLASSES for name, (_, field) in declared(owner).items()
    }
    for name, value in given.items():
        is_none = isinstance(value, str) and value.lower() == "none" and name in fields
        if is_none and name != "tokenizer" and (fields[name].default in (None, ()) or name in _OFF):
            given[name] = fields[name].default
    if given.get("like") not in (None, ""):
        given["like"] = locate_out(given["like"])
    if given.get("tokenizer", "") is None:
        given["tokenizer"] = "none"
    return {name: value for name, value in given.items() if value is not None}


def preset_values(
    name: str | None, out: str, overwrite: bool, given: dict[str, Any]
) -> dict[str, Any]:
    """Its values, which for a finished OUT are those that it had when that OUT was made."""
    values, previous = PRESETS[name or "nnet1"], None
    if name == "espnet" and "sample_frequency" in given:  # ESPnet counts samples, not time
        rate = convert("sample_frequency", float, given["sample_frequency"])
        stretch = LogMel.sample_frequency / max(rate, 1)  # the front end refuses a lower one
        values = values | {one: values[one] * stretch for one in ("frame_length", "frame_shift")}
    if name and not overwrite:
        with suppress(DamagedStore):
            previous = current_generation(out)
    if previous and "preset" in previous.manifest:
        return previous.manifest["preset"].get(name, values)
    if previous:  # format 1, whose presets had no text rule, and gave way to --reserved
        absent = {"text_rule", *given.keys() & {"reserved"}}
        return {option: value for option, value in values.items() if option not in absent}
    return values


def override_preset(preset: dict[str, Any], given: dict[str, Any]) -> dict[str, Any]:
    """`given`, with what a toolkit cannot do without: the preset's symbols, and its letter case."""
    given = dict(given)
    if "reserved" in preset and given.get("reserved"):
        given["reserved"] = _add_symbols(preset["reserved"], given["reserved"])
    if "text_rule" in preset and (
        rules := CorpusOptions(text_rule=given.get("text_rule")).text_rule
    ):
        has_case = any(rule in ("lower", "upper") for rule in rules)
        given["text_rule"] = rules if has_case else (*rules, preset["text_rule"])
    return given


def _add_symbols(presets: Any, typed: Any) -> list[str]:
    """--reserved moves the preset's symbols, or adds to them."""
    ours, theirs = (TokenizerOptions(reserved=value).placed for value in (presets, typed))
    for symbol, place in ours.items():
        if symbol not in theirs and place in theirs.values():
            raise UsageError(
                f"the preset has {symbol} at id {place}; in --reserved, give that id to no other "
                f"symbol, or give {symbol} another"
            )
    places = {symbol: place for symbol, place in ours.items() if symbol not in theirs} | theirs
    return [symbol if place is None else f"{symbol}={place}" for symbol, place in places.items()]


def refuse_leftovers(values: dict[str, Any], own_kind: str) -> None:
    for name in values:
        for kind, other_class in FRONT_ENDS.items():
            if name in declared(other_class):
                raise UsageError(
                    f"{flag(name)} is no option of {own_kind}; drop it, or add --features {kind}"
                )
    refuse_unknown(values, [name for owner in _OPTION_CLASSES for name in declared(owner)])
