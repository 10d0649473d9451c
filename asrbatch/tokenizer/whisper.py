"""Whisper's labels start with its language and task, which transformers reads from the config."""

import json
from collections.abc import Mapping
from typing import Any

from asrbatch.errors import UsageError

START, END, NO_TIMESTAMPS = "<|startoftranscript|>", "<|endoftext|>", "<|notimestamps|>"
MOST_LABELS = 448  # the model's positions; it adds START itself, so that is no label
SETTINGS = ("language", "task")
_TASKS = ("transcribe", "translate")
_NAMES = """
afrikaans:af albanian:sq amharic:am arabic:ar armenian:hy assamese:as azerbaijani:az bashkir:ba
basque:eu belarusian:be bengali:bn bosnian:bs breton:br bulgarian:bg burmese:my cantonese:yue
castilian:es catalan:ca chinese:zh croatian:hr czech:cs danish:da dutch:nl english:en estonian:et
faroese:fo finnish:fi flemish:nl french:fr galician:gl georgian:ka german:de greek:el gujarati:gu
haitian:ht haitian_creole:ht hausa:ha hawaiian:haw hebrew:he hindi:hi hungarian:hu icelandic:is
indonesian:id italian:it japanese:ja javanese:jw kannada:kn kazakh:kk khmer:km korean:ko lao:lo
latin:la latvian:lv letzeburgesch:lb lingala:ln lithuanian:lt luxembourgish:lb macedonian:mk
malagasy:mg malay:ms malayalam:ml maltese:mt mandarin:zh maori:mi marathi:mr moldavian:ro
moldovan:ro mongolian:mn myanmar:my nepali:ne norwegian:no nynorsk:nn occitan:oc panjabi:pa
pashto:ps persian:fa polish:pl portuguese:pt punjabi:pa pushto:ps romanian:ro russian:ru
sanskrit:sa serbian:sr shona:sn sindhi:sd sinhala:si sinhalese:si slovak:sk slovenian:sl somali:so
spanish:es sundanese:su swahili:sw swedish:sv tagalog:tl tajik:tg tamil:ta tatar:tt telugu:te
thai:th tibetan:bo turkish:tr turkmen:tk ukrainian:uk urdu:ur uzbek:uz valencian:ca vietnamese:vi
welsh:cy yiddish:yi yoruba:yo
"""
LANGUAGE_CODES = {
    name.replace("_", " "): code for name, code in (entry.split(":") for entry in _NAMES.split())
}


def recognize(tokens: list[str], config: Mapping[str, Any]) -> bool:
    """Other speech models borrow these tokens, but do not put them around a text."""
    named = config.get("tokenizer_class") or "Whisper"
    return named.startswith("Whisper") and {START, END, NO_TIMESTAMPS}.issubset(tokens)


def with_prefix(content: bytes, config: Mapping[str, Any]) -> bytes:
    """tokenizer.json with the prefix that `config` asks for; the same bytes if it has it."""
    document = json.loads(content)
    ids = {added["content"]: added["id"] for added in document["added_tokens"]}
    prefix = [START]
    if language := config.get("language"):
        code = LANGUAGE_CODES.get(language.lower(), language.lower())
        if code not in LANGUAGE_CODES.values() or f"<|{code}|>" not in ids:
            raise UsageError(
                f"this Whisper has no language {language}; give a code such as ko, or a name "
                "such as korean"
            )
        prefix.append(f"<|{code}|>")
    if task := config.get("task"):
        if task not in _TASKS:
            raise UsageError(f"Whisper has no task {task}; give {' or '.join(_TASKS)}")
        prefix.append(f"<|{task}|>")
    if not config.get("predict_timestamps"):
        prefix.append(NO_TIMESTAMPS)
    single = [*map(_special, prefix), {"Sequence": {"id": "A", "type_id": 0}}, _special(END)]
    if (document.get("post_processor") or {}).get("single") == single:
        return content
    document["post_processor"] = {
        "type": "TemplateProcessing",
        "single": single,
        "pair": [*single[:-1], {"Sequence": {"id": "B", "type_id": 1}}, _special(END, 1)],
        "special_tokens": {
            token: {"id": token, "ids": [ids[token]], "tokens": [token]} for token in [*prefix, END]
        },
    }
    return json.dumps(document, ensure_ascii=False).encode()


def without_prefix(content: bytes) -> Any:
    """Equal for the tokenizer.json of one Whisper in any language and task."""
    return json.loads(content) | {"post_processor": None}


def _special(token: str, type_id: int = 0) -> dict[str, Any]:
    return {"SpecialToken": {"id": token, "type_id": type_id}}
