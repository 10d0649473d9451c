"""Trains a tokenizer on the workers: count each partition of the text, reduce, learn.

The tasks import the compiled code themselves, so a client that only sends them stays light.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import partial
from itertools import chain
from typing import TYPE_CHECKING

from asrbatch.errors import UsageError
from asrbatch.execution import Workers
from asrbatch.execution.reduce import tree_reduce
from asrbatch.pipeline.tokens import text_files
from asrbatch.pipeline.tokens.text_files import ByteRange
from asrbatch.tokenizer import external
from asrbatch.tokenizer.codec import Files, Tokenizer
from asrbatch.tokenizer.options import TokenizerOptions

if TYPE_CHECKING:
    import pyarrow as pa

    from asrbatch.tokenizer.counts import Counts


class Transcripts:
    """A slice of the corpus's column, which is copied only as it is sent to a worker."""

    def __init__(self, texts: "pa.ChunkedArray") -> None:
        self._texts = texts

    def __reduce__(self) -> tuple[type, tuple["pa.ChunkedArray"]]:
        import pyarrow as pa

        from asrbatch.corpus import spill

        # A pickled slice would bring its whole column along.
        own = pa.concat_arrays([pa.array([], self._texts.type), *self._texts.chunks])
        spill.release()
        return Transcripts, (pa.chunked_array([own]),)

    def blocks(self, breaks: bytes) -> Iterator[bytes]:
        for start in range(0, len(self._texts), _ROWS_PER_BLOCK):
            lines = "\n".join(self._texts.slice(start, _ROWS_PER_BLOCK).to_pylist()).encode()
            yield from text_files.cut_at(breaks, text_files.in_chunks(lines))


Partition = Transcripts | list[ByteRange]

# Each partition lists its own distinct words, so there is one per worker unless they grow too big.
# Below the least, dividing the text and merging the counts take longer than counting it whole.
_PARTITION_BYTES = (1 << 23, 1 << 30)
_MORPHEME_PARTITION_BYTES = (1 << 16, 1 << 24)
_SENT_BYTES = 1 << 24  # of transcripts in one task, which the scheduler holds a copy of
_ROWS_PER_BLOCK = 4096
_NAMES = ("count-words", "merge-counts")


def train_on_texts(workers: Workers, texts: "pa.ChunkedArray", options: TokenizerOptions) -> Files:
    """The files of a tokenizer trained on transcripts, by name."""
    return train_on_partitions(workers, _partition_texts(texts, workers, options), options)


def measure_texts(
    workers: Workers, texts: "pa.ChunkedArray", tokenizer_files: Mapping[str, bytes]
) -> Files:
    """The same files, with the rates in info.json measured on `texts`."""
    tokenizer = Tokenizer(tokenizer_files)
    partitions = _partition_texts(texts, workers, tokenizer.options)
    if tokenizer.is_external:
        count, total = partial(_count_uses, tokenizer), partial(external.measured, tokenizer)
        return tree_reduce(workers, count, partitions, external.merge_uses, total, names=_NAMES)
    leaf, finish = partial(_count, tokenizer.options), partial(_measure, tokenizer.files)
    return tree_reduce(workers, leaf, partitions, _merge, finish, names=_NAMES)


def train_on_partitions(
    workers: Workers, partitions: Sequence[Partition], options: TokenizerOptions
) -> Files:
    reduce_counts = partial(
        tree_reduce, workers, partial(_count, options), partitions, _merge, names=_NAMES
    )
    if options.algorithm == "unigram":
        from asrbatch.pipeline.tokens.rounds import train_unigram

        return train_unigram(workers, reduce_counts, options)
    return reduce_counts(partial(_learn, options))


def count_partitions(size: int, workers: Workers, options: TokenizerOptions) -> int:
    least, most = _MORPHEME_PARTITION_BYTES if options.uses_morphemes else _PARTITION_BYTES
    if size < 2 * least:
        return 1
    return max(min(workers.count, size // least), size // most + 1)


def _partition_texts(
    texts: "pa.ChunkedArray", workers: Workers, options: TokenizerOptions
) -> list[Transcripts]:
    count = max(count_partitions(texts.nbytes, workers, options), texts.nbytes // _SENT_BYTES + 1)
    rows = len(texts) // count + 1
    return [Transcripts(texts.slice(start, rows)) for start in range(0, len(texts) or 1, rows)]


def _count(options: TokenizerOptions, partition: Partition) -> "Counts":
    breaks = text_files.BETWEEN_LINES if options.uses_morphemes else text_files.BETWEEN_WORDS
    if isinstance(partition, Transcripts):
        return _count_blocks(partition.blocks(breaks), options)
    blocks = chain.from_iterable(
        text_files.read_blocks(byte_range, breaks) for byte_range in partition
    )
    try:
        counts = _count_blocks(blocks, options)
        if b"\0" not in counts.words.text and "\0" not in counts.sample.characters:
            return counts
    except UnicodeDecodeError:
        pass
    # Only the distinct words were checked. Read again, slowly, to name the line.
    for byte_range in partition:
        if byte_range.end is not None:
            text_files.check(byte_range)
    raise UsageError("the text changed while it was read; train again")


def _count_uses(tokenizer: Tokenizer, partition: Transcripts) -> external.Uses:
    return external.count_uses(tokenizer, partition.blocks(b"\n"))


def _count_blocks(blocks: Iterable[bytes], options: TokenizerOptions) -> "Counts":
    from asrbatch.tokenizer.counts import count

    if options.uses_morphemes:
        from asrbatch.tokenizer.morphemes import mark_block

        blocks = (mark_block(block, options) for block in blocks)
    return count(blocks, options)


def _merge(parts: list["Counts"]) -> "Counts":
    from asrbatch.tokenizer.counts import merge_counts

    return merge_counts(parts)


def _learn(options: TokenizerOptions, counts: "Counts") -> Files:
    from asrbatch.tokenizer.counts import complete
    from asrbatch.tokenizer.training import train

    return train(complete(counts, options), options)


def _measure(contents: Files, counts: "Counts") -> Files:
    from asrbatch.tokenizer.counts import complete
    from asrbatch.tokenizer.training import measure

    return measure(complete(counts, Tokenizer(contents).options).sample, contents)
