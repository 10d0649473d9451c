"""Reads Kaldi's conf files, such as conf/mfcc.conf."""

import re
from typing import Any

from asrbatch.errors import UsageError
from asrbatch.features.kaldi import FrontEnd
from asrbatch.features.options import FRONT_ENDS
from asrbatch.options import convert, declared, flag, refuse_unknown

# Kaldi wants exactly --name=value. These looser spellings can mean nothing else.
_SETTING = re.compile(r"(?:--)?([A-Za-z][\w-]*+)(?:(?:\s*+=\s*+|\s++)([^=]*))?")
_OTHER_FRONT_ENDS = re.compile(
    r"pitch|filter.?bank|log.?mel|mel.?spec|(?<![a-z])(fb|spec)(?![a-z])"
)
_KALDI_KINDS = [kind for kind, owner in FRONT_ENDS.items() if issubclass(owner, FrontEnd)]
_RUN_OPTIONS = {"channel": int, "min_duration": float}
ALWAYS_ALLOWED = ("allow_downsample", "allow_upsample")  # audio is resampled without asking
_HARMLESS = {
    *ALWAYS_ALLOWED,
    "debug_mel",
    "max_feature_vectors",
    "print_args",
    "utt2spk",
    "verbose",
    "write_utt2dur",
}
_ONLY_AS_DEFAULT = {
    "output_format": ("kaldi", "features go to Zarr, and 'asrbatch export' writes other formats"),
    "vtln_map": ("", "give one --vtln-warp for the whole run"),
    "config": ("", "copy that file's lines into this one"),
}


def parse_config(text: str, source: str, front_end_class: Any) -> dict[str, str]:
    """Option name, with underscores, to its last value in the file called `source`."""
    kinds = {name: kind for name, (kind, _) in declared(front_end_class).items()} | _RUN_OPTIONS
    values = {}
    for number, line in enumerate(text.removeprefix("\ufeff").splitlines(), 1):
        try:
            for words in filter(None, re.split(r"(?<=\s)(?=--)", line.partition("#")[0].strip())):
                name, value = _split(words.strip())
                if name in kinds:
                    convert(name, kinds[name], value)
                    values[name] = value
                elif name not in _HARMLESS:
                    _refuse_unless_default(name, value, front_end_class)
        except UsageError as error:
            raise UsageError(f"{source}, line {number}: {error}") from None
    if int(values.get("channel", 0)) == -1:
        del values["channel"]  # Kaldi's way to say that none is chosen.
    return values


def kind_named_by(location: str) -> str | None:
    """The front end in a name such as conf/fbank_hires.conf. Nothing inside the file says which."""
    name = location.rpartition("/")[2].lower()
    kinds = [kind for kind in _KALDI_KINDS if kind in name]
    if len(kinds) > 1 or (not kinds and _OTHER_FRONT_ENDS.search(name)):
        raise UsageError(
            f"the name of {location} does not say which front end of ours it is for; "
            f"add --features {'|'.join(kinds or _KALDI_KINDS)}"
        )
    return kinds[0] if kinds else None


def _split(words: str) -> tuple[str, str]:
    match = _SETTING.fullmatch(words)
    if not match:
        raise UsageError(f"write --name=value, one option a line, not {words[:60]!r}")
    value = "true" if match[2] is None else match[2].strip("\"'")
    return match[1].lower().replace("-", "_"), value


def _refuse_unless_default(name: str, value: str, front_end_class: Any) -> None:
    if name in _ONLY_AS_DEFAULT:
        default, advice = _ONLY_AS_DEFAULT[name]
        if value.lower() == default:
            return
        raise UsageError(f"{flag(name)} is not supported; remove it: {advice}")
    other_class: Any
    for kind, other_class in FRONT_ENDS.items():
        if name in declared(other_class):
            raise UsageError(
                f"{flag(name)} is no option of {front_end_class.kind}; use --features {kind}"
            )
    refuse_unknown({name: value}, declared(front_end_class))
