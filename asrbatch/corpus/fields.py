"""Which column or JSON field holds what, by its name."""

import re
import unicodedata
from collections.abc import Iterable

# For each role, its names in order of preference, without case, spaces or punctuation.
_NAMES = {
    "audio": "audiofilepath audiofilename audiopath audiofile wavpath wavfilename wavfile wav "
    "audio path filepath filename file audiourl 경로 파일경로 파일명 파일 음성파일",
    "id": "id uttid utteranceid utt key 아이디",
    "text": "text sentence transcript transcription txt wrd 전사 문장 텍스트",
    "text_file": "textfilepath",
    "other_text": "normalizedtext normalizedtranscription rawtext rawtranscription",
    "speaker": "speaker speakerid spk spkid clientid speakername 화자",
    "start": "start offset starttime begin begintime 시작",
    "end": "end endtime stop 끝 종료",
    "duration": "duration dur",
    "channel": "channel channelselector",
}
_ROLES = {
    name: (role, rank) for role, names in _NAMES.items() for rank, name in enumerate(names.split())
}
_TIMES = ("start", "end", "duration")
_TIMED = re.compile(r"(.*?)(?:in)?(?:(ms|msec|millis|milliseconds)|s|sec|secs|seconds)")

NUMERIC = (*_TIMES, "channel")
NO_AUDIO_COLUMN = "name one of them path, audio, file, wav or audio_filepath"


def _fold(name: str) -> str:
    return re.sub(r"[\W_]+", "", unicodedata.normalize("NFC", name[:100]).lower())


def _role(name: str) -> tuple[str, int] | None:
    folded = _fold(name)
    if folded not in _ROLES and (timed := _TIMED.fullmatch(folded)):
        role = _ROLES.get(timed[1])
        return role if role and role[0] in _TIMES else None
    return _ROLES.get(folded)


def roles(names: Iterable[str]) -> dict[str, list[str]]:
    """The names that fill each role, best first."""
    found: dict[str, list[str]] = {}
    for (role, _), name in sorted((known, name) for name in names if (known := _role(name))):
        found.setdefault(role, []).append(name)
    return found


def units_per_second(name: str) -> int:
    timed = _TIMED.fullmatch(_fold(name))
    return 1000 if timed and timed[2] else 1


def is_common_voice(names: Iterable[str]) -> bool:
    return "clientid" in map(_fold, names)
