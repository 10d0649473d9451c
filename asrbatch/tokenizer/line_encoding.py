"""Turns blocks of lines into lines of tokens, for the `encode` command."""

import unicodedata
import zlib
from collections.abc import Iterable, Iterator
from itertools import chain

from asrbatch.tokenizer.codec import Tokenizer
from asrbatch.tokenizer.libraries import HuggingFace, SentencePiece

# From so much text on, loading the compiled word table pays. tokenizers 1.x is far quicker.
_LONG_TEXT_BYTES, _LONG_FOR_1_X_BYTES = 1 << 19, 1 << 24
_MOST_BYTES_KEPT = 1 << 28


def encode_lines(
    tokenizer: Tokenizer, names: list[str], blocks: Iterable[bytes]
) -> Iterator[bytes]:
    """Each of the UTF-8 `blocks`, which end in a newline, as the `names` of its tokens."""
    blocks, size, by_words = iter(blocks), 0, _encodes_words_alone(tokenizer)
    long = _LONG_FOR_1_X_BYTES if by_words and HuggingFace.is_1_x() else _LONG_TEXT_BYTES
    for block in blocks:
        if by_words and (size := size + len(block)) > long:
            yield from _by_words(tokenizer, names, chain([block], blocks))
            return
        lines = tokenizer.encode_batch(block.decode().split("\n")[:-1])
        yield "".join([" ".join([names[n] for n in ids]) + "\n" for ids in lines]).encode()


def _encodes_words_alone(tokenizer: Tokenizer) -> bool:
    """Our own files encode a word alike wherever it stands, unless an analyser cuts it."""
    if tokenizer.is_external or tokenizer.options.uses_morphemes:
        return False
    checksums = tokenizer.info["checksums"].items()
    return all(zlib.crc32(tokenizer.files[name]) == checksum for name, checksum in checksums)


def _by_words(tokenizer: Tokenizer, names: list[str], blocks: Iterable[bytes]) -> Iterator[bytes]:
    """Most words recur, so the library encodes each distinct word once."""
    from asrbatch.tokenizer.spellings import Spellings

    # For BPE the quicker library gives NFC text the same ids. Unigram's ties depend on rounding.
    is_bpe = tokenizer.options.algorithm == "bpe"
    library = SentencePiece(tokenizer.files[SentencePiece.file]) if is_bpe else tokenizer.library
    spaced = [f"{name} ".encode() for name in names].__getitem__

    def spell(words: bytes) -> list[bytes]:
        encoded = library.encode_batch(unicodedata.normalize("NFC", words.decode()).split(" "))
        return [b"".join(map(spaced, ids)) for ids in encoded]

    spellings = Spellings(spell)
    for block in blocks:
        yield spellings.rewrite(block)
        if spellings.nbytes > _MOST_BYTES_KEPT:
            spellings = Spellings(spell)
