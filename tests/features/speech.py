"""Clips for comparing a front end with another program's."""

from functools import cache

import numpy as np
import soundfile

from tests.support import DEMO_CORPUS, real_data

CORPORA = ("LibriSpeech", "zeroth_korean")


@cache
def real_clips(corpus, most=8):
    paths = sorted(real_data(f"speech/{corpus}").rglob("*.flac"))
    return [soundfile.read(path, dtype="int16")[0] for path in paths[:: -(-len(paths) // most)]]


@cache
def _demo_speech():
    paths = sorted(DEMO_CORPUS.rglob("*.flac"))[:20]
    return np.concatenate([soundfile.read(path, dtype="int16")[0] for path in paths])


def clip_of(length):
    """It begins and ends amid speech and faint noise, where a wrong edge shows."""
    speech = np.resize(np.roll(_demo_speech(), -8000), length)
    return speech // 2 + np.random.default_rng(length).integers(-30, 31, length, np.int16)


def unit(clip):
    return clip / np.float32(32768)
