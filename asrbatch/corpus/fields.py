"""Which column or JSON field holds what, by its name."""

import re
import unicodedata
from collections.abc import Iterable
from itertools import pairwise

from asrbatch.errors import AsrbatchError

# For each role, its names in order of preference. Case, spaces and punctuation do not count.
_NAMES = {
    "audio": "audio_filepath audio_filename audio_path audio_file wav_path wav_filename wav_file "
    "wav audio path file_path file_name file audio_url 경로 파일경로 파일명 파일 음성파일",
    "id": "id utt_id utterance_id utt key 아이디",
    "text": "text sentence transcript transcription txt wrd 전사 문장 텍스트",
    "text_file": "text_filepath text_path txt_path transcript_path",
    "other_text": "normalized_text normalized_transcription raw_text raw_transcription",
    "speaker": "speaker speaker_id spk spk_id client_id speaker_name 화자",
    "start": "start offset start_time begin begin_time 시작",
    "end": "end end_time stop 끝 종료",
    "duration": "duration dur",
    "channel": "channel channel_selector",
}
KNOWN = tuple(" ".join(_NAMES.values()).split())
_ROLES = {
    name.replace("_", ""): (role, rank)
    for role, names in _NAMES.items()
    for rank, name in enumerate(names.split())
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


def with_roles(names: Iterable[str], source: str) -> list[str]:
    """The names to read: those that fill any role. None may stand twice."""
    names = list(names)
    wanted = [name for some in roles(names).values() for name in some]
    if is_index(names):  # its `offset` is a row of the store, and no time
        wanted = [*(name for name in wanted if name != "offset"), "speed"]
    for name, following in pairwise(wanted):
        if name == following:
            raise AsrbatchError(f"{source} has two columns named {name!r}; rename one")
    return wanted


def units_per_second(name: str) -> int:
    timed = _TIMED.fullmatch(_fold(name))
    return 1000 if timed and timed[2] else 1


def is_index(names: Iterable[str]) -> bool:
    """Whether these are the columns of an OUT's utterances.parquet, in whatever form."""
    names = set(names)
    return "speed" in names and bool(names & {"sums_row", "spliced_frames", "source_rate"})


def is_common_voice(names: Iterable[str]) -> bool:
    return "clientid" in map(_fold, names)
