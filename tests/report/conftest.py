import numpy as np
import pytest
import soundfile

import asrbatch
from tests.report.common import HOSTILE_ID, HOSTILE_TEXT, demo_rows, run, speech
from tests.servers import s3_server  # noqa: F401


@pytest.fixture(scope="session")
def clean(tmp_path_factory):
    return run(demo_rows(), tmp_path_factory.mktemp("clean") / "out")


@pytest.fixture(scope="session")
def planted(tmp_path_factory):
    """The demo corpus, one utterance with each fault, one that looks like markup, and two skips."""
    folder, samples = tmp_path_factory.mktemp("planted"), speech().astype(float)
    noise = np.random.default_rng(0).normal(0, 5, len(samples))
    tone = 5000 * np.sin(np.arange(len(samples)) * 2 * np.pi / 16) + noise
    sounds = {
        "hiss": (noise, "A"),
        "loud": (samples * 8, "A"),
        "tone": (tone, "A"),
        "cut": (samples, "THIS TRANSCRIPT GOES ON AND ON " * 4),
        HOSTILE_ID: (samples, HOSTILE_TEXT),
    }
    rows = demo_rows()
    for number, (id, (sound, text)) in enumerate(sounds.items()):
        path = str(folder / f"{number}.wav")
        soundfile.write(path, sound.clip(-32768, 32767).astype(np.int16), 16000)
        rows.append({"id": id, "audio": path, "speaker": "<i>화자", "text": text})
    (folder / "empty.wav").touch()
    for name in ("empty", "<u>없음"):
        rows.append({"id": name, "audio": f"{folder}/{name}.wav", "speaker": "x", "text": "A"})
    with pytest.warns(asrbatch.SkippedWarning):
        return run(rows, folder / "out")
