"""Whisper's features as the users of `datasets` get them: python -m ... SHARDS OUT."""

import io
import sys

import datasets
import soundfile
import torch
from transformers import WhisperFeatureExtractor

EXTRACTOR = WhisperFeatureExtractor()


def features(row: dict) -> dict:
    samples, rate = soundfile.read(io.BytesIO(row["audio"]["bytes"]), dtype="float32")
    return {"input_features": EXTRACTOR(samples, sampling_rate=rate).input_features[0]}


if __name__ == "__main__":
    torch.set_num_threads(1)
    shards, out = sys.argv[1:]
    corpus = datasets.Dataset.from_parquet(f"{shards}/*.parquet", cache_dir=out)
    corpus = corpus.cast_column("audio", datasets.Audio(decode=False))
    corpus.map(features, remove_columns="audio", num_proc=2)
