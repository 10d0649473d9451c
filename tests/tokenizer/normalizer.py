"""Makes asrbatch/tokenizer/normalizer.bin: python -m tests.tokenizer.normalizer

It holds SentencePiece's compiled form of our normalising rules, which is too slow to build
for every model.
"""

import sys
import unicodedata
from pathlib import Path

from asrbatch.tokenizer import text

PATH = Path(text.__file__).with_name("normalizer.bin")


def rules():
    mapping = {}
    for character in map(chr, range(0x80, sys.maxunicode + 1)):
        parts = unicodedata.normalize("NFD", character)
        if parts != character:
            partly = [
                unicodedata.normalize("NFC", parts[:n]) + parts[n:] for n in range(len(parts))
            ]
            for spelling in (character, *partly):
                mapping[spelling] = unicodedata.normalize("NFC", character)
    mapping |= dict.fromkeys(text.WHITE_SPACE, " ") | {text.UNKNOWN: text.UNKNOWN_CHARACTER}
    return sorted((source, target) for source, target in mapping.items() if source != target)


if __name__ == "__main__":
    from sentencepiece import SentencePieceNormalizer

    normalizer = SentencePieceNormalizer(
        norm_map=rules(),
        add_dummy_prefix=True,
        escape_whitespaces=True,
        remove_extra_whitespaces=True,
    )
    PATH.write_bytes(normalizer.serialized_normalizer_spec())
