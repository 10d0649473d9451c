"""Batches as the speech models of transformers take them."""

from typing import Any

import numpy as np

from asrbatch.errors import UsageError
from asrbatch.reading.snapshot import Snapshot

IGNORED_LABEL = -100
_WHISPER_START = "<|startoftranscript|>"


def model_inputs(
    snapshot: Snapshot, batch: Any, spoken: list[int] | None, attention_mask: bool | None
) -> dict[str, Any]:
    """A `Batch` of NumPy arrays as a model's keywords. `spoken` is given for a padded view."""
    import torch

    features, tokens = batch.features, batch.tokens
    if spoken:
        inputs = {"input_features": features.transpose(0, 2, 1)}
    elif snapshot.recipe.front_end.int16_step:
        if attention_mask is None:
            raise UsageError(
                "some models of samples need an attention mask, and others fail with one; use "
                "partial(examples.model_inputs, attention_mask=extractor.return_attention_mask) "
                "with the model's feature extractor"
            )
        inputs = {"input_values": features[:, :, 0]}
    else:
        inputs = {"input_features": features}
    if attention_mask or attention_mask is None:
        inputs["attention_mask"] = _mask(spoken or batch.lengths, features).astype(np.int64)
    if tokens is not None:
        labels = np.where(_mask(batch.token_lengths, tokens), tokens, IGNORED_LABEL)
        # Whisper puts its first token before the labels by itself.
        starts = tokens.size and snapshot.require_tokenizer().tokens[tokens[0, 0]] == _WHISPER_START
        inputs["labels"] = labels[:, 1:] if starts else labels
    return {name: torch.from_numpy(np.ascontiguousarray(one)) for name, one in inputs.items()}


def _mask(lengths: Any, padded: np.ndarray) -> np.ndarray:
    return np.arange(padded.shape[1]) < np.asarray(lengths)[:, None]
