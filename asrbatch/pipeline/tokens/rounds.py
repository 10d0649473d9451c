"""Drives unigram training, whose every E step is a tree reduction over the word table."""

from collections.abc import Callable
from functools import partial

import numpy as np

from asrbatch.execution import Workers
from asrbatch.execution.reduce import tree_reduce
from asrbatch.tokenizer import training, unigram
from asrbatch.tokenizer.codec import Files
from asrbatch.tokenizer.counts import Counts, complete
from asrbatch.tokenizer.lattice import Lattice, expected_counts
from asrbatch.tokenizer.options import TokenizerOptions
from asrbatch.tokenizer.sample import Sample

_LEAST_SHARD_CELLS = 50_000
_NAMES = ("unigram-count", "unigram-merge")


def train_unigram(workers: Workers, reduce_counts: Callable, options: TokenizerOptions) -> Files:
    """`reduce_counts(finish)` counts the text, and calls `finish` with the total on a worker."""
    model, lattice, symbol_uses, sample = reduce_counts(partial(_seed, options))
    shards = lattice.split(max(1, min(workers.count, len(lattice.longest) // _LEAST_SHARD_CELLS)))
    while True:
        expect = partial(expected_counts, model.pieces, model.scale)
        maximize = partial(unigram.maximize, model.pieces, model.scale)
        pieces = tree_reduce(workers, expect, shards, sum, maximize, names=_NAMES)
        model = model._replace(pieces=pieces)
        if len(model.pieces.links) == model.size:
            break
        model = workers.call(unigram.prune, model, name="unigram-prune")
    write = partial(_write, model, symbol_uses, sample, options)
    count = partial(unigram.count_uses, model.pieces)
    return tree_reduce(workers, count, shards, sum, write, names=_NAMES)


def _seed(
    options: TokenizerOptions, counts: Counts
) -> tuple[unigram.Model, Lattice, dict[str, int], Sample]:
    counts = complete(counts, options)
    alphabet, wanted = training.prepare(counts, options)
    model, lattice = unigram.seed(counts.sample, alphabet, wanted, options)
    return model, lattice, alphabet.symbol_counts, counts.sample


def _write(
    model: unigram.Model,
    symbol_uses: dict[str, int],
    sample: Sample,
    options: TokenizerOptions,
    uses: np.ndarray,
) -> Files:
    return training.write_files(unigram.to_learned(model, uses), symbol_uses, sample, options)
