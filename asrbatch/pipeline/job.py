"""Turns what the user asked for, in Python or on the command line, into one checked Job."""

import dataclasses
import os
from contextlib import suppress
from dataclasses import dataclass
from itertools import product
from typing import TYPE_CHECKING, Any

from asrbatch import files
from asrbatch.corpus.options import CorpusOptions
from asrbatch.errors import DamagedStore, UsageError
from asrbatch.execution.options import WorkerOptions
from asrbatch.features.config import ALWAYS_ALLOWED, kind_named_by, parse_config
from asrbatch.features.custom import CustomExtractor
from asrbatch.features.extractor import Extractor
from asrbatch.features.options import FRONT_ENDS, Mfcc
from asrbatch.features.pitch import Pitch, PitchConf, options_in_conf, with_pitch
from asrbatch.files.specifiers import split_specifier
from asrbatch.options import declared, flag, refuse_unknown, spell, take
from asrbatch.pipeline.exclusion import Exclusion, read_exclusion
from asrbatch.pipeline.options import ALGORITHMS, Choices, RunOptions
from asrbatch.pipeline.tokens.sources import take_tokenizer
from asrbatch.presets import MODEL_PRESETS, PRESETS
from asrbatch.recipe import Recipe
from asrbatch.store.generation import Generation, current_generation, locate_out, open_generation
from asrbatch.tokenizer.codec import Tokenizer
from asrbatch.tokenizer.options import TokenizerOptions

if TYPE_CHECKING:
    from asrbatch.audio.sources import AudioSource

FUNCTION = "function"  # stands in the store for a text rule that was one
_OFF = ("speed", "min_duration")  # at their defaults, these do nothing
_USUAL_SHIFT_MS = 10.0
_MAX_CONFIG_BYTES = 1 << 20
_OPTION_CLASSES = (
    *(Choices, Recipe, *FRONT_ENDS.values(), Pitch, TokenizerOptions),
    *(CorpusOptions, WorkerOptions, RunOptions),
)


@dataclass(frozen=True)
class Job:
    corpus: Any
    out: str
    recipe: Recipe
    like: Generation | None
    reading: CorpusOptions
    placement: WorkerOptions
    options: RunOptions
    given: frozenset[str]  # the options that were typed, or set by a preset, a file or --like
    overrides: list[str]  # those that were typed although the preset or --like sets them too
    preset: dict[str, dict[str, Any]]  # its values, under its name
    tokenizer: Tokenizer | None  # one to keep as it is
    tokenizer_folder: str | None  # where that came from
    exclude: Exclusion | None
    audio_sources: tuple["AudioSource", ...]  # the user's own


def make_job(corpus: Any, out: files.PathLike, given: dict[str, Any]) -> Job:
    if not os.fspath(out).strip():
        raise UsageError("OUT is empty; give a new or empty folder")
    out, named, given = files.resolve(out), set(given), _flatten(given)
    own_sources = tuple(given.pop("audio_sources", ()))
    custom = given.pop("features") if isinstance(given.get("features"), CustomExtractor) else None
    choices = Choices(**take(Choices, given))
    like = open_generation(choices.like) if choices.like else None
    if like and like.out == out:
        raise UsageError("--like names the training set's OUT; give this corpus an OUT of its own")

    values = like.recipe.view_options() if like else {}
    run_options = RunOptions(**take(RunOptions, given))
    preset = _preset(choices.preset, out, run_options.overwrite, given)
    values |= preset
    if choices.preset in MODEL_PRESETS and choices.features not in (None, preset["features"]):
        raise UsageError(f"--preset {choices.preset} chooses the features; drop one or the other")
    kind = choices.features or values.get("features") or kind_named_by(choices.config or "")
    if like and like.recipe.front_end.has_audio and kind not in FRONT_ENDS and not custom:
        raise UsageError(f"{like.out} was made by your own {kind}; give it as features here too")
    front_end_class = CustomExtractor if custom else FRONT_ENDS.get(kind or "", Mfcc)
    values = {**front_end_class.run_defaults, **values}
    if "tokenizer" in preset and not (like or choices.tokenizer or _asks_for_tokenizer(given)):
        choices = dataclasses.replace(choices, tokenizer=preset["tokenizer"])
    symbols = {} if like or choices.tokenizer_folder else take(TokenizerOptions, values)
    pitch = take(Pitch, values) | {"pitch": values.pop("pitch", False) or choices.pitch}
    values = take(front_end_class, values) | take(Recipe, values) | take(CorpusOptions, values)
    values |= symbols
    if like and "text_rule" not in given:  # or its tokenizer would meet text that it never saw
        values["text_rule"] = like.manifest["text_rule"]
        if FUNCTION in values["text_rule"]:
            raise UsageError(f"{like.out} had a Python function as its text_rule; give it here too")
    values |= {} if "frame_shift" in given else _frame_shift_of_features(corpus)
    if choices.config:
        values |= _read_config(files.resolve(choices.config), front_end_class)
    overrides = sorted(named & (preset.keys() | ({"text_rule"} if like else set())))
    values |= given
    if "reserved" in symbols and given.get("reserved"):
        values["reserved"] = _add_symbols(symbols["reserved"], given["reserved"])
    if "text_rule" in preset and (rules := CorpusOptions(text_rule=values["text_rule"]).text_rule):
        has_case = any(rule in ("lower", "upper") for rule in rules)
        values["text_rule"] = rules if has_case else (*rules, preset["text_rule"])
    named |= values.keys()
    folder = choices.tokenizer_folder
    existing = _existing_tokenizer(folder, like, run_options)

    front_end = custom or front_end_class(**take(front_end_class, values))
    if names := choices.pitch_config:
        confs = [_read_config(files.resolve(name), PitchConf, "--pitch-config") for name in names]
        pitch |= options_in_conf(confs, front_end)
    recipe = Recipe(
        front_end=with_pitch(front_end, pitch | take(Pitch, values)),
        like=like is not None,
        tokenizer=_tokenizer(choices, take(TokenizerOptions, values), like, existing),
        **take(Recipe, values),
    )
    if like and (differences := recipe.differences(like.recipe, in_views=True)):
        causes = [flag(name) for name in ("preset", "config") if getattr(choices, name)]
        raise UsageError(
            f"--like fixes the features, and this run has {', '.join(differences)}; "
            f"drop {' and '.join(causes) or 'those options'}"
        )
    reading = CorpusOptions(**take(CorpusOptions, values))
    job = Job(
        corpus=corpus,
        out=out,
        recipe=recipe,
        like=like,
        reading=reading,
        placement=WorkerOptions(**take(WorkerOptions, values)),
        options=run_options,
        given=frozenset(named),
        overrides=overrides,
        preset={choices.preset: preset} if choices.preset else {},
        tokenizer=existing,
        tokenizer_folder=folder and files.without_secrets(files.resolve(folder)),
        exclude=None
        if choices.exclude is None
        else read_exclusion(choices.exclude, reading.encoding),
        audio_sources=own_sources,
    )
    _refuse_leftovers(values, recipe.front_end.kind)
    _refuse_changed_markers(job)
    return job


def _flatten(given: dict[str, Any]) -> dict[str, Any]:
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
    elif isinstance(front_end, Extractor) and not isinstance(front_end, CustomExtractor):
        given["features"] = CustomExtractor.of(front_end)
    fields = {name: field for owner in _OPTION_CLASSES for name, field in _fields(owner)}
    for name, value in given.items():
        is_none = isinstance(value, str) and value.lower() == "none" and name in fields
        if is_none and name != "tokenizer" and (fields[name].default in (None, ()) or name in _OFF):
            given[name] = fields[name].default
    if given.get("like") not in (None, ""):
        given["like"] = locate_out(given["like"])
    if given.get("tokenizer", "") is None:
        given["tokenizer"] = "none"
    return {name: value for name, value in given.items() if value is not None}


def _fields(options_class: type) -> list[tuple[str, dataclasses.Field]]:
    return [(name, field) for name, (_, field) in declared(options_class).items()]


def _preset(name: str | None, out: str, overwrite: bool, given: dict[str, Any]) -> dict[str, Any]:
    """Its values, which for a finished OUT are those that it had when that OUT was made."""
    values, previous = PRESETS[name or "nnet1"], None
    if name and not overwrite:
        with suppress(DamagedStore):
            previous = current_generation(out)
    if previous and "preset" in previous.manifest:
        return previous.manifest["preset"].get(name, values)
    if previous:  # format 1, whose presets had no text rule, and gave way to --reserved
        absent = {"text_rule", *given.keys() & {"reserved"}}
        return {option: value for option, value in values.items() if option not in absent}
    return values


def _asks_for_tokenizer(given: dict[str, Any]) -> bool:
    return not given.keys().isdisjoint(declared(TokenizerOptions))


def _add_symbols(presets: Any, typed: Any) -> list[str]:
    """A toolkit needs its preset's symbols, so --reserved moves them or adds to them."""
    ours, theirs = (TokenizerOptions(reserved=value).placed for value in (presets, typed))
    for symbol, place in ours.items():
        if symbol not in theirs and place in theirs.values():
            raise UsageError(
                f"the preset has {symbol} at id {place}; in --reserved, give that id to no other "
                f"symbol, or give {symbol} another"
            )
    places = {symbol: place for symbol, place in ours.items() if symbol not in theirs} | theirs
    return [symbol if place is None else f"{symbol}={place}" for symbol, place in places.items()]


def _frame_shift_of_features(corpus: Any) -> dict[str, float]:
    """A Kaldi data directory gives it in a file, when its features are the corpus."""
    sources = corpus if isinstance(corpus, list | tuple) else [corpus]
    if not sources or _frame_shift(sources[0]) is None:
        return {}
    shifts = {_frame_shift(source) or _USUAL_SHIFT_MS for source in sources}
    if len(shifts) > 1:
        raise UsageError(
            f"these features have frame shifts of {spell(sorted(shifts))} ms; give each its own OUT"
        )
    return {"frame_shift": shifts.pop()} if any(map(_frame_shift, sources)) else {}


def _frame_shift(source: Any) -> float | None:
    """In milliseconds; 0 for features without the file, and None for any other source."""
    if not isinstance(source, str | os.PathLike):
        return None
    folder = files.resolve(split_specifier(os.fspath(source))[1])
    if folder.endswith("/feats.scp"):
        folder = folder.removesuffix("/feats.scp")
    elif not os.path.exists(f"{folder}/feats.scp") or os.path.exists(f"{folder}/wav.scp"):
        return None
    location = files.join(folder, "frame_shift")
    try:
        seconds = float(files.read(location, 0, _MAX_CONFIG_BYTES).decode("utf-8-sig"))
    except FileNotFoundError:
        return 0
    except ValueError:
        raise UsageError(f"{location} must hold one number of seconds, such as 0.01") from None
    return round(1000 * seconds, 6)


def _read_config(location: str, front_end_class: type, typed: str = "--config") -> dict[str, str]:
    try:
        data = files.read(location, 0, _MAX_CONFIG_BYTES)
    except (FileNotFoundError, IsADirectoryError, NotADirectoryError):
        raise UsageError(f"{typed} {location} is not a file; check the path") from None
    if len(data) == _MAX_CONFIG_BYTES:
        raise UsageError(f"{typed} {location} is over 1 MB; give a Kaldi conf file")
    return parse_config(data.decode(errors="replace"), location, front_end_class)


def _existing_tokenizer(
    folder: str | None, like: Generation | None, options: RunOptions
) -> Tokenizer | None:
    if options.retrain_tokenizer and (folder or like):
        cause = "--like" if like else "--tokenizer FOLDER"
        raise UsageError(f"{cause} keeps a tokenizer as it is, so drop --retrain-tokenizer")
    if not folder:
        return None
    if like:
        raise UsageError("--like takes the other run's tokenizer, so drop --tokenizer")
    return take_tokenizer(folder, ALGORITHMS)


def _tokenizer(
    choices: Choices, values: dict[str, Any], like: Generation | None, existing: Tokenizer | None
) -> TokenizerOptions | None:
    if choices.tokenizer == "none":
        return None
    if choices.tokenizer and not existing:
        values["algorithm"] = choices.tokenizer
    theirs: TokenizerOptions | None
    if existing:
        theirs, cause = existing.options, "--tokenizer FOLDER keeps that tokenizer as it is"
    elif like:
        theirs, cause = like.recipe.tokenizer, "--like takes the other run's tokenizer"
    else:
        return TokenizerOptions(**values)
    if values and (not theirs or not theirs.has(**values)):
        raise UsageError(f"{cause}, so drop the tokenizer's options")
    return theirs


def _refuse_changed_markers(job: Job) -> None:
    """A marker is looked for after the text rules, so one that they change is never found."""
    markers = job.recipe.tokenizer.markers if job.recipe.tokenizer else ()
    rules = [rule for rule in job.reading.text_rule if rule in ("lower", "upper")]
    for marker, rule in product(markers, rules):
        if (changed := marker.lower() if rule == "lower" else marker.upper()) != marker:
            raise UsageError(
                f"the text rule {rule} turns {marker} into {changed}; write it so in --markers"
            )


def _refuse_leftovers(values: dict[str, Any], own_kind: str) -> None:
    for name in values:
        for kind, other_class in FRONT_ENDS.items():
            if name in declared(other_class):
                raise UsageError(
                    f"{flag(name)} is no option of {own_kind}; drop it, or add --features {kind}"
                )
    refuse_unknown(values, [name for owner in _OPTION_CLASSES for name in declared(owner)])
