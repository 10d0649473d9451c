"""Chooses a run's extractor, from its options, its conf files and its corpus."""

import os
from typing import Any

from asrbatch import files
from asrbatch.corpus.options import CorpusOptions
from asrbatch.errors import UsageError
from asrbatch.features.config import kind_named_by, parse_config
from asrbatch.features.custom import CustomExtractor
from asrbatch.features.extractor import Extractor
from asrbatch.features.options import FRONT_ENDS, Mfcc
from asrbatch.features.pitch import Pitch, PitchConf, options_in_conf, with_pitch
from asrbatch.files.specifiers import split_specifier
from asrbatch.options import spell, take
from asrbatch.pipeline.options import Choices
from asrbatch.presets import MODEL_PRESETS
from asrbatch.recipe import Recipe
from asrbatch.tokenizer.options import TokenizerOptions

_USUAL_SHIFT_MS = 10.0
_MAX_CONFIG_BYTES = 1 << 20


def choose_front_end(
    corpus: Any, choices: Choices, inherited: dict[str, Any], given: dict[str, Any]
) -> tuple[Extractor, dict[str, Any]]:
    """The extractor, and the run's other options. `given` beats conf files, which beat `inherited`.

    Inherited options that are meant for another kind of features are dropped.
    """
    given, kind = dict(given), choices.features or inherited.get("features")
    custom = given.pop("extractor", None)
    if choices.preset in MODEL_PRESETS and kind != inherited["features"]:
        raise UsageError(f"--preset {choices.preset} chooses the features; drop one or the other")
    kind = kind or kind_named_by(choices.config or "")
    front_end_class = CustomExtractor if custom else FRONT_ENDS.get(kind or "", Mfcc)

    inherited = {**front_end_class.run_defaults, **inherited}
    pitch = take(Pitch, inherited) | {"pitch": inherited.get("pitch") or choices.pitch}
    values: dict[str, Any] = {}
    for owner in (front_end_class, Recipe, CorpusOptions, TokenizerOptions):
        values |= take(owner, inherited)
    if "frame_shift" not in given:
        values |= _frame_shift_of_features(corpus)
    if choices.config:
        values |= _read_config(files.resolve(choices.config), front_end_class)
    values |= given

    front_end = custom or front_end_class(**take(front_end_class, values))
    if names := choices.pitch_config:
        confs = [_read_config(files.resolve(name), PitchConf, "--pitch-config") for name in names]
        pitch |= options_in_conf(confs, front_end)
    return with_pitch(front_end, pitch | take(Pitch, values)), values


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
