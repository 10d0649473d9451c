import shutil
import unicodedata

import numpy as np
import pytest
import soundfile
from hypothesis import given
from hypothesis import strategies as st
from matplotlib import rc_context

import asrbatch
from asrbatch import kaldi_io
from asrbatch.report import fonts, stages
from asrbatch.report.plot import plot_utterance
from tests.report.common import FIRST, HOSTILE_ID, run, speech
from tests.support import cli, need, need_module

# Matplotlib warns of each character that it cannot draw.
pytestmark = pytest.mark.filterwarnings("error::UserWarning")


def panels(figure):
    """Each panel's axes, by the first word of its title."""
    return {axes.get_title("left").split()[0].strip(","): axes for axes in figure.axes}


def drawn(axes):
    return np.asarray(axes.images[0].get_array()).T


def words(figure):
    return " ".join(text.get_text() for text in figure.texts)


def one(folder, audio=FIRST, **options):
    return run([{"id": "a", "audio": str(audio)}], folder / "out", **options)


def test_five_panels_hold_the_front_ends_own_numbers_on_one_axis(clean):
    id = FIRST.stem
    figure = clean.plot(id)
    found = panels(figure)
    assert list(found) == ["Waveform", "Spectrogram", "Log-mel", "MFCC", "Normalised"]
    spectrogram = asrbatch.Spectrogram().compute(speech(), id)
    assert np.array_equal(drawn(found["Spectrogram"])[:, 1:], spectrogram[:, 1:])
    assert np.array_equal(drawn(found["Log-mel"]), asrbatch.Fbank().compute(speech(), id))
    assert np.array_equal(drawn(found["MFCC"]), clean[id])
    assert np.array_equal(drawn(found["Normalised"]), clean.normalized[id])
    assert {axes.get_xlim() for axes in figure.axes} == {(0, len(speech()) / 16000)}
    assert not figure.notes


@pytest.mark.parametrize(
    ("options", "id", "click_s"),
    [
        ({}, "a", 1.0),
        ({"preset": "lhotse"}, "a", 1.0),
        ({"preset": "funasr"}, "a", 1.0),
        ({"features": "spectrogram", "splice": 0, "sample_frequency": 8000}, "a", 1.0),
        ({"delta_order": 2, "subtract_mean": True, "frame_shift": 5}, "a", 1.0),
        ({"speed": [0.8]}, "sp0.8-a", 1.25),
    ],
)
def test_a_burst_stands_at_its_time_in_every_panel(tmp_path, options, id, click_s):
    """In a segment of one channel, drawn from the middle."""
    sound = np.random.default_rng(0).normal(0, 3, (64000, 2))
    sound[31840:32160, 1] += 9000 * np.sin(np.arange(320) * np.pi / 8)
    soundfile.write(tmp_path / "a.wav", sound.astype(np.int16), 16000)
    row = {"id": "a", "audio": str(tmp_path / "a.wav"), "start": 1.0, "end": 3.0}
    figure = run([row], tmp_path / "out", channel=1, **options).plot(id, start=0.5, end=1.75)
    assert not figure.notes and len(figure.axes) == 5 + ("delta_order" in options)
    times, levels = figure.axes[0].collections[0].get_paths()[0].vertices.T
    assert times[abs(levels) > 1000].mean() == pytest.approx(click_s, abs=0.002)
    for axes in figure.axes[1:]:
        change = ((drawn(axes) - np.median(drawn(axes), axis=0)) ** 2).sum(axis=1)
        left, right, _, _ = axes.images[0].get_extent()
        step = (right - left) / len(change)
        strong = np.flatnonzero(change > (np.median(change) + change.max()) / 2)
        assert left + step * (strong.mean() + 0.5) == pytest.approx(click_s, abs=step)


def test_a_long_utterance_is_drawn_in_part_or_thinned(tmp_path):
    soundfile.write(tmp_path / "long.wav", np.resize(speech(), 130 * 16000), 16000)
    data = one(tmp_path, tmp_path / "long.wav")
    opening = data.plot("a")
    assert opening.axes[0].get_xlim() == (0, 30) and len(opening.notes) == 1
    assert np.array_equal(drawn(panels(opening)["MFCC"]), data["a"][:3000])
    whole = data.plot("a", end=1e9)
    assert "One frame in 5" in words(whole)
    found = panels(whole)
    assert np.array_equal(drawn(found["Normalised"]), data.normalized["a"][::5])
    log_mel = asrbatch.Fbank().compute(np.resize(speech(), 130 * 16000), "a")
    assert np.array_equal(drawn(found["Log-mel"]), log_mel[::5])


@given(st.integers(0, 9000), st.integers(1, 9000), st.lists(st.integers(0, 20000), max_size=5))
def test_the_envelope_does_not_depend_on_how_the_audio_is_cut(first, count, cuts):
    samples = np.random.default_rng(0).integers(-999, 999, 20000).astype(np.int16)
    envelope = stages._Envelope(first, first + count, 1)
    for piece in np.split(samples, sorted(cuts)):
        envelope.feed(piece)
    values, _, step = envelope.strip()
    steps = np.split(samples[first : first + count], range(int(step), count, int(step)))
    assert values.tolist() == [[each.min(), each.max()] for each in steps]


def test_audio_that_moved_or_changed_is_left_out_and_explained(tmp_path):
    path = tmp_path / "a.flac"
    shutil.copy(FIRST, path)
    data = one(tmp_path, path)
    for change, why in [
        (lambda: soundfile.write(path, speech() // 2, 16000), "is not the audio"),
        (lambda: soundfile.write(path, speech()[:8000], 16000), "is not the audio"),
        (path.unlink, "cannot be read"),
    ]:
        change()
        figure = data.plot("a")
        assert list(panels(figure)) == ["MFCC", "Normalised"] and why in figure.notes[0]
    assert len(data.plot("a", audio=FIRST).axes) == 5


def test_a_command_is_not_run_again(tmp_path):
    (tmp_path / "data").mkdir()
    (tmp_path / "data" / "wav.scp").write_text(f"a echo >>{tmp_path}/runs; cat {FIRST} |\n")
    data = asrbatch.run(tmp_path / "data", tmp_path / "out", allow_commands=True, quiet=True)
    runs = (tmp_path / "runs").read_text()
    assert "came from a command" in words(data.plot("a"))
    assert (tmp_path / "runs").read_text() == runs


def test_imported_features_of_a_single_frame(tmp_path):
    frame = np.arange(7, dtype=np.float32)[None]
    (tmp_path / "feats.ark").write_bytes(b"a " + kaldi_io.matrix_bytes(frame))
    data = asrbatch.run(tmp_path / "feats.ark", tmp_path / "out", quiet=True)
    figure = data.plot("a", tmp_path / "a.svg")
    assert np.array_equal(drawn(panels(figure)["Imported"]), frame)
    assert "Kaldi archive" in words(figure)
    assert "no samples to check" in open(asrbatch.write_report(tmp_path / "out")).read()  # noqa: SIM115


def test_hangul_and_dollars_are_drawn_as_text(planted, tmp_path):
    need(not fonts.choose_fonts("한")[1], "a Hangul font")
    with rc_context({"text.parse_math": True}):
        figure = planted.plot(unicodedata.normalize("NFD", HOSTILE_ID), tmp_path / "a.png")
    assert figure.texts[0].get_text() == HOSTILE_ID and not figure.notes
    assert all(text.get_window_extent().x1 < figure.bbox.x1 for text in figure.texts)


def test_a_font_installed_after_matplotlib_listed_them_is_found(monkeypatch):
    families, missing = fonts.choose_fonts("한")
    need(not missing, "a Hangul font")
    manager = fonts.font_manager.fontManager
    stale = [font for font in manager.ttflist if font.name == "DejaVu Sans"]
    monkeypatch.setattr(manager, "ttflist", stale)
    assert fonts.choose_fonts("한") == (families, set())


def test_without_a_hangul_font_it_is_spelled_out(clean, tmp_path, monkeypatch):
    monkeypatch.setattr(fonts, "_installed", lambda: ())
    figure = clean.plot("ko1-1-0005", tmp_path / "a.png")
    assert "jeonyeoge biga obnida" in words(figure) and "install" in figure.notes[0]


@pytest.mark.parametrize(
    ("arguments", "settings", "message"),
    [
        (["en1-1-0001.flac"], {}, "near it: 'en1-1-0001' and"),
        (["empty"], {}, "was skipped"),
        (["hiss", "hiss.wav"], {}, "not an image"),
        (["hiss"], {"start": 99}, "lasts"),
        (["hiss"], {"start": 1, "end": 0.5}, "after the start"),
        (["hiss"], {"end": "nan"}, "takes a number"),
    ],
)
def test_wrong_arguments_are_named(planted, arguments, settings, message):
    with pytest.raises(asrbatch.UsageError, match=message):
        plot_utterance(planted, *arguments, **settings)


def test_the_command_writes_an_image(clean, tmp_path):
    cli("plot", clean.generation.out, "ko1-1-0000", tmp_path / "new" / "a.PNG", "--end=1")
    assert (tmp_path / "new" / "a.PNG").read_bytes().startswith(b"\x89PNG")


def test_a_notebook_shows_the_picture_once_and_keeps_its_settings(clean):
    nbformat, nbclient = need_module("nbformat"), need_module("nbclient")
    sources = [
        "import sys, asrbatch, matplotlib; before = dict(dict.items(matplotlib.rcParams))\n"
        f"data = asrbatch.open({clean.generation.out!r}); data",
        "data.plot('ko1-1-0000')",
        "assert dict(dict.items(matplotlib.rcParams)) == before\n"
        "assert 'matplotlib.pyplot' not in sys.modules\n"
        "import matplotlib.pyplot as plt; plt.plot([1]);",
        "data.plot('ko1-1-0000')",
    ]
    notebook = nbformat.v4.new_notebook(cells=list(map(nbformat.v4.new_code_cell, sources)))
    dataset, *pictures = nbclient.execute(notebook).cells
    assert "28 utterances" in dataset.outputs[0].data["text/html"]
    for cell in pictures:
        assert ["image/png" in output.get("data", {}) for output in cell.outputs] == [True]
