"""A view as a map-style dataset, and padded batches of its examples. It needs no PyTorch."""

import sys
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from asrbatch.errors import UsageError
from asrbatch.phrases import counted
from asrbatch.reading.arguments import require_count
from asrbatch.reading.buckets import BucketSampler
from asrbatch.reading.padded import PaddedRows
from asrbatch.reading.rows import Rows
from asrbatch.reading.trainer import model_inputs
from asrbatch.reading.transforms import Functions, Transforms

TOKEN_PADDING = -1  # no token's id, so that padding cannot pass for text


class Example(NamedTuple):
    id: str
    speaker: str | None
    text: str | None
    features: np.ndarray  # (frames, dim) float32
    tokens: np.ndarray | None  # int64


class _PaddedExample(Example):
    """It knows its attention mask, since a Trainer has one collator for all of its datasets."""

    spoken_frames: int


class Batch(NamedTuple):
    """NumPy arrays from `pad`, tensors from a DataLoader."""

    ids: list[str]
    speakers: list[str | None]
    texts: list[str | None]
    features: Any  # (utterances, longest, dim) float32, padded with zeros
    lengths: Any  # (utterances,) int64
    tokens: Any  # (utterances, most tokens) int64, padded with -1; or None
    token_lengths: Any

    def to(self, device: Any, non_blocking: bool = False) -> "Batch":
        """A DataLoader's batch, with its tensors on `device`."""
        tensors = {name: field for name, field in self._asdict().items() if hasattr(field, "to")}
        return self._replace(
            **{name: one.to(device, non_blocking=non_blocking) for name, one in tensors.items()}
        )


def _stack(arrays: Sequence[Any], padding: int) -> tuple[np.ndarray, np.ndarray]:
    arrays = [np.asarray(array) for array in arrays]
    lengths = np.array([len(array) for array in arrays], np.int64)
    stacked = np.empty((len(arrays), lengths.max(), *arrays[0].shape[1:]), arrays[0].dtype)
    for row, array in zip(stacked, arrays, strict=True):
        row[: len(array)], row[len(array) :] = array, padding
    return stacked, lengths


class _Fetched(list[Example]):
    """Examples whose features were read straight into one padded array, which saves a copy."""

    padded: np.ndarray
    features: list[np.ndarray]

    def __reduce__(self) -> tuple[Any, ...]:
        return list, (list(self),)

    def stack(self, features: list[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
        if list(map(id, features)) != list(map(id, self.features)):  # a transform made new ones
            return _stack(features, 0)
        for rows, own in zip(self.padded, features, strict=True):
            rows[len(own) :] = 0
        return self.padded, np.array(list(map(len, features)), np.int64)


def pad(examples: Sequence[Example]) -> Batch:
    """Examples as one batch of NumPy arrays."""
    ids, speakers, texts, features, tokens = map(list, zip(*examples, strict=True))
    if len({own is None for own in tokens}) > 1:
        raise UsageError("only some of these examples have tokens; use examples(tokens=False)")
    padded_tokens = (None, None) if tokens[0] is None else _stack(tokens, TOKEN_PADDING)
    stacked = examples.stack(features) if isinstance(examples, _Fetched) else _stack(features, 0)
    return Batch(ids, speakers, texts, *stacked, *padded_tokens)


def _collate(examples: Sequence[Example], **_: Any) -> Batch:
    convert = sys.modules["torch"].from_numpy
    return Batch(*(convert(f) if isinstance(f, np.ndarray) else f for f in pad(examples)))  # type: ignore[arg-type]


def _register_collate() -> None:
    """PyTorch documents this table as the way to extend its default collation to a new type."""
    if collation := sys.modules.get("torch.utils.data._utils.collate"):
        collation.default_collate_fn_map[Example] = _collate


class Examples:
    """`Example`s by position. A DataLoader pads them into a `Batch` without a `collate_fn`."""

    def __init__(
        self,
        view: Mapping[str, np.ndarray],
        rows: Rows,
        tokens: bool | None,
        transform: Functions | None,
        seed: int,
    ) -> None:
        selection = rows.selection
        snapshot = selection.snapshot
        self.view, self._rows = view, rows
        bins = snapshot.recipe.front_end.dim
        self._transforms = None if transform is None else Transforms(transform, seed, bins)
        self.tokens = snapshot.tokenizer is not None if tokens is None else tokens
        # Decoded here, so that forked workers share the columns instead of each decoding them.
        index = snapshot.index
        _ = index.ids.find(""), index.speakers, index.texts, rows.stored_ranges
        if self.tokens:
            snapshot.require_tokenizer()
            missing = selection.positions[~index.texts.present[selection.positions]]
            if len(missing):
                raise UsageError(
                    f"no transcript for {counted(len(missing), 'utterance')}, such as "
                    f"{index.ids[missing[0]]!r}; use subset(transcribed=True), "
                    "or examples(tokens=False)"
                )

    def __len__(self) -> int:
        return len(self.view)

    def __repr__(self) -> str:
        return f"<examples of {self.view!r}>"

    def set_epoch(self, epoch: int) -> None:
        """Seeds the transform under any sampler but our own, whose positions carry their epoch."""
        if self._transforms:
            self._transforms.epoch.cell.value = require_count("epoch", epoch, 0)

    def __getitem__(self, position: int) -> Example:
        return self.__getitems__([position])[0]

    def __getitems__(self, positions: Sequence[int]) -> list[Example]:
        """A DataLoader fetches each batch through this, so that remote reads overlap."""
        _register_collate()
        snapshot, examples = self._rows.selection.snapshot, _Fetched()
        index, in_index = snapshot.index, list(map(self._rows.selection.position, positions))
        ids, reader = index.ids.take(np.array(in_index)), self._rows.reader
        longest = int(self._rows.counts[in_index].max(initial=0))
        examples.padded = reader.empty(len(ids) * longest).reshape(
            len(ids), longest, reader.spec.dim
        )
        examples.features = []
        texts = [index.texts[position] for position in in_index]
        tokens = [
            snapshot.encoding_at(at).encode(text or "").astype(np.int64) if self.tokens else None
            for at, text in zip(in_index, texts, strict=True)
        ]
        rows = self._rows
        spoken = rows.spoken_frames(in_index).tolist() if isinstance(rows, PaddedRows) else None
        for n, features in enumerate(rows.fill(in_index, examples.padded)):
            example = Example(ids[n], index.speaker(in_index[n]), texts[n], features, tokens[n])
            examples.features.append(features)
            if self._transforms:
                example = self._transforms(example, positions[n], spoken[n] if spoken else None)
            if spoken and isinstance(example, Example):
                example = _PaddedExample(*example)
                example.spoken_frames = spoken[n]
            examples.append(example)
        return examples

    def sampler(
        self,
        max_frames: int = 20_000,
        *,
        max_utterances: int | None = None,
        shuffle: bool = True,
        seed: int = 0,
        rank: int | None = None,
        world_size: int | None = None,
    ) -> BucketSampler:
        """A `batch_sampler` whose batches hold at most `max_frames` frames, padding included."""
        return BucketSampler(
            self._rows.lengths,
            max_frames,
            max_utterances=max_utterances,
            shuffle=shuffle,
            seed=seed,
            rank=rank,
            world_size=world_size,
            shares=self._rows.selection.shares,
        )

    def model_inputs(
        self, examples: Sequence[Example], *, attention_mask: bool | None = None
    ) -> dict[str, Any]:
        """Examples as the tensors that a model of transformers takes: a `data_collator`.

        For waveforms, `attention_mask` must say whether the model takes one.
        """
        spoken = [one.spoken_frames for one in examples if isinstance(one, _PaddedExample)]
        if isinstance(self._rows, PaddedRows) and len(spoken) < len(examples):
            raise UsageError(
                "these examples are not straight from padded.examples(), so their attention "
                "masks are unknown; change examples with examples(transform=...)"
            )
        return model_inputs(self._rows.selection.snapshot, pad(examples), spoken, attention_mask)

    def batches(self, sampler: Any) -> Iterator[Batch]:
        """One pass over `sampler` as NumPy batches, for training without PyTorch."""
        return (pad(self.__getitems__(positions)) for positions in sampler)
