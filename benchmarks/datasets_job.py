"""Fbank-80 as the users of `datasets` get it: python -m ... SHARDS OUT."""

import io
import sys

import datasets
import soundfile
import torch
from lhotse import Fbank

FBANK = Fbank()


def features(row: dict) -> dict:
    samples, rate = soundfile.read(io.BytesIO(row["audio"]["bytes"]), dtype="float32")
    return {"features": FBANK.extract(samples, rate)}


if __name__ == "__main__":
    torch.set_num_threads(1)
    shards, out = sys.argv[1:]
    corpus = datasets.Dataset.from_parquet(f"{shards}/*.parquet", cache_dir=out)
    corpus = corpus.cast_column("audio", datasets.Audio(decode=False))
    corpus.map(features, remove_columns="audio", num_proc=2)
