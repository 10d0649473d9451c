"""What every decoder gives, and the rules that they share."""

import math
from collections.abc import Iterable, Iterator
from itertools import chain
from typing import NamedTuple

import numpy as np

from asrbatch.errors import BadAudio

MIN_RATE, MAX_RATE = 1_000, 768_000
MAX_CHANNELS = 256
FULL_SCALE = 32768
# Encoders disagree by a few codec frames on whether their padding counts towards the length.
MAX_SHORTFALL_S = 0.2

# Interleaved samples, int16 or float32 on the int16 scale, and whether they are the last.
# A faulty file yields its good samples, none of them as the last, and then raises BadAudio.
Blocks = Iterable[tuple[np.ndarray, bool]]


class DecodedAudio(NamedTuple):
    """A recording whose header has been read. Lengths count the samples of one channel."""

    rate: int
    channels: int
    estimated_samples: int | None
    blocks: Blocks
    converted: bool  # from anything but lossless 16-bit samples
    plain_wav: bool = False  # 16-bit RIFF, the only audio that Kaldi reads without a command
    cut_short: bool = False  # it holds less than its header says, by too little to be skipped


def block_samples(rate: int, channels: int) -> int:
    """Samples per channel to decode at once: a minute, or less if that would pass 16 MB."""
    if not MIN_RATE <= rate <= MAX_RATE:
        raise BadAudio(f"beyond the limits: {rate:,} Hz is not in {MIN_RATE:,} to {MAX_RATE:,}")
    if not 1 <= channels <= MAX_CHANNELS:
        raise BadAudio(f"beyond the limits: {channels:,} channels is not in 1 to {MAX_CHANNELS}")
    return min(60 * rate, 2**22 // channels)


def shortfall(seconds: float, declared_seconds: float) -> BadAudio | None:
    """The fault of a file that holds clearly less than it declares."""
    if declared_seconds - seconds <= MAX_SHORTFALL_S:
        return None
    return BadAudio(f"truncated: holds {seconds:.2f} s of the {declared_seconds:.2f} s declared")


def is_placeholder(size: int) -> bool:
    """Writers that cannot go back put 0 bytes, or a number at or just under 2 or 4 GiB."""
    return size == 0 or 0 <= 2**31 - size <= 2**24 or 0 <= 2**32 - size <= 2**24


def missing_audio(present: int, declared: int, bytes_per_second: float) -> BadAudio | None:
    """The fault of a file with fewer bytes than it declares, unless that size is a placeholder."""
    if declared >= max(10**8, 100 * present) or _is_round(declared):
        return None
    return shortfall(present / bytes_per_second, declared / bytes_per_second)


def _is_round(size: int) -> bool:
    """Whether `size` is 10 MB or more, and within a header's length of a power of 2 or 10."""
    return size > 10**7 - 64 and any(
        abs(size - base ** round(math.log(size, base))) <= 64 for base in (2, 10)
    )


def format_change(seconds: float) -> BadAudio:
    return BadAudio(f"unsupported format: the rate or the channels change at {seconds:.2f} s")


def second_file() -> BadAudio:
    return BadAudio("damaged: a second file follows the first; join them with sox")


def resumed(blocks: Blocks, done: int) -> Blocks:
    """`blocks` without the first `done` samples, which a quicker decoder has given."""
    for samples, last in blocks:
        if len(samples) > done or last:
            yield samples[done:], last
        done = max(0, done - len(samples))


def concatenate(parts: Iterator[DecodedAudio], count: int, fault: BadAudio | None) -> DecodedAudio:
    """`count` parts as one recording, which ends in the `fault` that was found after them."""
    try:
        first = next(parts)
    except BadAudio as error:
        raise fault or error from None
    if count == 1 and not fault:
        return first

    def blocks() -> Blocks:
        length = 0
        for part in chain([first], parts):
            if (part.rate, part.channels) != (first.rate, first.channels):
                raise format_change(length / first.rate)
            for samples, _ in part.blocks:
                length += len(samples) // first.channels
                yield samples, False
        if fault:
            raise fault
        yield np.empty(0, np.float32), True

    estimate = first.estimated_samples if count == 1 else None
    return first._replace(estimated_samples=estimate, blocks=blocks())
