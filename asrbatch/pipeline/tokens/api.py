"""Trains a tokenizer on text files alone."""

import os
from collections.abc import Sequence
from typing import Any

from asrbatch import files
from asrbatch.calls import public_call
from asrbatch.errors import UsageError
from asrbatch.execution import WorkerOptions, start_workers
from asrbatch.options import declared, refuse_unknown, take
from asrbatch.pipeline.tokens import folder as tokenizer_folder
from asrbatch.pipeline.tokens.text_partitions import find_texts, is_pipe, partition_texts
from asrbatch.pipeline.tokens.training import count_partitions, train_on_partitions
from asrbatch.store.owned import owning_out
from asrbatch.tokenizer import training
from asrbatch.tokenizer.codec import TRAINED_NAMES, Tokenizer
from asrbatch.tokenizer.options import TokenizerOptions

_SMALL_MORPHEME_BYTES = 500_000


@public_call
def train_tokenizer(
    text_paths: files.PathLike | Sequence[files.PathLike],
    out_dir: files.PathLike,
    *,
    encoding: str = "utf-8",
    client: Any = None,
    storage_options: Any = None,
    **settings: Any,
) -> Tokenizer:
    """Train on text files, plain or compressed, and write the tokenizer's files to `out_dir`.

    `settings` are the fields of TokenizerOptions (algorithm, vocab_size ...) and of
    WorkerOptions (workers, scheduler, cluster).
    """
    options = TokenizerOptions(**take(TokenizerOptions, settings))
    where = WorkerOptions(**take(WorkerOptions, settings))
    refuse_unknown(settings, [*declared(TokenizerOptions), *declared(WorkerOptions), "encoding"])
    paths = [text_paths] if isinstance(text_paths, str | os.PathLike) else list(text_paths)
    folder = files.resolve(out_dir)
    if out := owning_out(folder):
        raise UsageError(
            f"{folder} belongs to the OUT {out}; train into another FOLDER, then repeat that "
            "OUT's 'asrbatch run' with --tokenizer FOLDER"
        )
    tokenizer_folder.replaceable(folder)
    outputs = {files.join(folder, name) for name in TRAINED_NAMES}  # DIR may be in a TEXT folder
    texts = find_texts(paths, encoding, outputs)
    size, piped = sum(text.cost for text in texts), any(map(is_pipe, texts))
    if piped and (client is not None or where != WorkerOptions()):
        raise UsageError("workers cannot read a pipe; save the text to a file first")
    # The compiled code frees the GIL, so threads do; the morphological analyser needs processes.
    small = piped or not options.uses_morphemes or size < _SMALL_MORPHEME_BYTES
    with start_workers(where, client, small, preload=[training.__name__]) as workers:
        workers.check(None, [text.location for text in texts[:3]])
        partitions = partition_texts(texts, count_partitions(size, workers, options))
        contents = train_on_partitions(workers, partitions, options)
    tokenizer_folder.save(folder, contents)
    return Tokenizer(contents)
