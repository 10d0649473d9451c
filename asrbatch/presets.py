"""The options that each toolkit or model expects, by the names that users type."""

from typing import Any, Literal

PresetName = Literal["nnet1", "wenet", "funasr", "lhotse", "whisper", "nemo", "w2v-bert", "espnet"]
_FBANK_80 = {"features": "fbank", "num_mel_bins": 80, "dither": 0.0, "splice": 0}
_LOGMEL = {"features": "logmel", "fft_length": 512, "splice": 0}
PRESETS: dict[str, dict[str, Any]] = {
    "nnet1": {},
    # WeNet upper-cases text before it looks up the pieces.
    "wenet": _FBANK_80 | {"reserved": "<blank>=0,<unk>=1,<sos/eos>=2", "text_rule": "upper"},
    "funasr": _FBANK_80 | {"window_type": "hamming", "splice": 3, "subsample": 6},
    "lhotse": _FBANK_80 | {"snip_edges": False, "high_freq": -400.0, "sample_scale": 2.0**-15},
}
# A pretrained model takes no other kind of features.
MODEL_PRESETS: dict[str, dict[str, Any]] = {
    # Whisper has its own tokenizer, and the ids of any other would be wrong labels.
    "whisper": {"features": "whisper", "tokenizer": "none"},
    "nemo": {
        **_LOGMEL,
        "preemphasis_coefficient": 0.97,
        "periodic_window": False,
        "drop_last_frame": True,
        "log_offset": 5.960464478e-08,  # 2⁻²⁴, as messages spell it
        "standardize": True,
    },
    "w2v-bert": {"features": "w2v-bert"},
    "espnet": _LOGMEL | {"frame_length": 32.0, "frame_shift": 8.0, "pad_mode": "reflect"},
}
PRESETS |= MODEL_PRESETS
