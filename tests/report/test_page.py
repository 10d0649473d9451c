import re
import shutil
from pathlib import Path

import fsspec
import numpy as np
import pyarrow as pa
import pytest
import soundfile
from hypothesis import given
from hypothesis import strategies as st

import asrbatch
from asrbatch.report import charts, suspects
from asrbatch.report.notebook import dataset_html
from tests.report.common import HOSTILE_ID, HOSTILE_TEXT, demo_rows, enlarge, run, speech
from tests.support import cli, need_module, need_program, real_data


def flagged(out):
    return {(row["id"], row["sign"]) for row in asrbatch.find_suspects(out).to_pylist()}


def page_of(out, page=None):
    return Path(asrbatch.write_report(out, page)).read_text("utf-8")


@pytest.fixture(scope="module")
def browser():
    playwright, program = need_module("playwright.sync_api"), need_program("chromium")
    with playwright.sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=program, args=["--disable-gpu"])


def test_each_planted_fault_is_found_and_nothing_else(planted, clean):
    assert flagged(planted.generation.out) == {
        ("hiss", "silent"),
        ("loud", "clipped"),
        ("tone", "far from the mean"),
        ("cut", "transcript too long"),
        (HOSTILE_ID, "transcript too long"),
        (HOSTILE_ID, "duplicate"),  # these two have the samples of "cut"
        ("en1-1-0000", "duplicate"),
    }
    assert not flagged(clean.generation.out)


def test_a_dataset_stands_for_its_out_but_a_subset_does_not(planted, tmp_path):
    assert flagged(planted) == flagged(planted.generation.out)
    assert page_of(planted, tmp_path / "a") == page_of(planted.generation.out, tmp_path / "b")
    with pytest.raises(asrbatch.UsageError, match="not a subset"):
        asrbatch.find_suspects(planted.subset("tone"))


@pytest.mark.parametrize("name", ["LibriSpeech", "zeroth_korean", "fsdd", "an4_nemo"])
@pytest.mark.parametrize("preset", ["nnet1", "wenet"])
def test_clean_real_speech_raises_no_alarm(tmp_path, name, preset):
    asrbatch.run(real_data(f"speech/{name}"), tmp_path, preset=preset, tokenizer="none", quiet=True)
    assert not flagged(tmp_path)


@given(st.lists(st.none() | st.text("a é한字😀"), min_size=1), st.integers(0, 5))
def test_letters_are_counted_in_any_slice_of_a_column(texts, skipped):
    column = pa.chunked_array([["한"] * skipped + texts[:2], texts[2:]], pa.large_string())
    expected = [sum(2.5 if c in "한字" else 1 for c in text or "") for text in texts]
    assert suspects._letters(column[skipped:]).tolist() == expected


@given(st.lists(st.floats(1e-3, 1e5), min_size=1))
def test_the_histogram_counts_every_utterance(seconds):
    counts = re.findall(r" s: (\d+)<", charts.histogram(np.array(seconds)))
    assert sum(map(int, counts)) == len(seconds)


def test_the_page_in_chromium(planted, browser):
    page, requests, complaints = browser.new_page(), [], []
    page.on("request", lambda request: requests.append(request.url))
    page.on("console", lambda message: complaints.append(message.text))
    location = Path(asrbatch.write_report(planted.generation.out)).as_uri()
    page.goto(location)
    assert requests == [location] and not complaints
    assert page.title() == "out: asrbatch report"
    assert not page.locator("script, img, u, td b, bdi *").count()
    assert page.locator("nav b").all_inner_texts() == ["0.02", "33", "5", "2", "6"]

    cells = page.locator("#transcript-too-long td").all_inner_texts()
    assert {HOSTILE_ID, HOSTILE_TEXT.strip(), "<i>화자"} <= set(cells)
    page.click("#skipped summary")
    assert "<u>없음" in page.inner_text("#skipped")
    assert page.locator("#tokens .label").first.inner_text() == "▁THE"
    means = [float(t.split()[-1]) for t in page.locator("#cmvn title").all_text_contents()]
    frames = np.concatenate(list(planted.values()), dtype=float)
    assert means == pytest.approx([*frames.mean(axis=0), *frames.std(axis=0)], rel=1e-3)

    # Boxes for missing characters would all look the same.
    label = page.locator("#speakers bdi", has_text="화자").element_handle()
    before = label.screenshot()
    label.evaluate("element => element.textContent = '<i>사과'")
    assert label.screenshot() != before
    for width in (1280, 360):
        page.set_viewport_size({"width": width, "height": 800})
        assert page.evaluate("document.documentElement.scrollWidth") <= width


def test_the_notebook_view_keeps_text_as_text(tmp_path, browser):
    row = demo_rows()[0] | {"id": HOSTILE_ID, "text": HOSTILE_TEXT}
    page = browser.new_page()
    page.set_content(dataset_html(run([row], tmp_path, tokenizer="none")))
    assert not page.locator("script, img, td b").count()
    assert page.locator("td").first.inner_text() == HOSTILE_ID


def test_the_page_needs_no_features_and_stays_small(clean, tmp_path):
    count = 70_000
    speakers = np.arange(count).astype(str)
    enlarge(clean, tmp_path, count, speaker=speakers, text=["<" * 500] * count, peak=[0] * count)
    page = page_of(tmp_path)
    assert "The worst 25 of 70,000" in page and len(page) < 150_000
    assert len(asrbatch.find_suspects(tmp_path)) == 2 * count


def test_only_our_own_page_is_replaced(clean, tmp_path):
    out = shutil.copytree(clean.generation.out, tmp_path / "out")
    (out / "report.html").write_text("<html>mine")
    assert "did not write it" in cli("report", out, status=2).stderr
    assert (out / "report.html").read_text() == "<html>mine"
    cli("report", out, "--page", tmp_path / "other.html")
    assert page_of(out, tmp_path / "other.html").endswith("</html>\n")
    with pytest.raises(asrbatch.UsageError, match="did not write it"):
        asrbatch.write_report(out, tmp_path)


def test_an_out_at_a_url_that_holds_a_password(tmp_path):
    out = f"memory://user:hunter2@host/{tmp_path.name}"
    data = run(demo_rows()[:2], out)
    for _ in range(2):
        location = asrbatch.write_report(out)
    with fsspec.open(location, "rt", encoding="utf-8") as file:
        assert "hunter2" not in (page := file.read()) + dataset_html(data)
    assert f"memory://host/{tmp_path.name}" in page


def test_the_page_and_a_picture_on_s3(s3_server):
    folder, row = s3_server.folder(), demo_rows()[0]
    s3_server.fs.put_file(row["audio"], f"{folder}/a.flac")
    data = run([row | {"audio": f"{folder}/a.flac"}], f"{folder}/out")
    assert len(data.plot(row["id"], f"{folder}/a.png").axes) == 5
    assert s3_server.fs.cat_file(f"{folder}/a.png").startswith(b"\x89PNG")
    for _ in range(2):
        location = asrbatch.write_report(f"{folder}/out")
    assert s3_server.SECRET not in s3_server.fs.read_text(location, encoding="utf-8")
    for theirs in (b"", b"mine"):
        s3_server.fs.pipe_file(location, theirs)
        with pytest.raises(asrbatch.UsageError, match="did not write it"):
            asrbatch.write_report(f"{folder}/out")


def test_a_dev_set_is_drawn_against_its_training_set(clean, tmp_path):
    run(demo_rows()[:1], tmp_path, like=clean.generation.out)
    assert page_of(tmp_path).count('class="mark"') == 2 * 13
    assert "which the transform uses" in page_of(tmp_path)


def test_marks_are_not_called_the_transforms_after_normalising_by_speaker(tmp_path):
    training = run(demo_rows()[:2], tmp_path / "train", cmvn="speaker")
    page = page_of(run(demo_rows()[2:3], tmp_path / "dev", like=training))
    assert "which the transform uses" not in page and "has other statistics" in page


@pytest.mark.parametrize(
    "options",
    [{}, {"like": None}, {"preset": "nemo"}, {"features": "whisper"}, {"high_freq": 7600}],
)
def test_a_lower_rate_is_suggested_only_where_it_can_be_had(clean, tmp_path, options):
    soundfile.write(clip := str(tmp_path / "phone.wav"), speech()[::2], 8000)
    options = {"like": clean} if "like" in options else options
    page = page_of(run([{"audio": clip}], tmp_path / "out", **options))
    assert "No audio reaches 16000 Hz" in page
    assert ("--sample-frequency=8000" in page) == (not options)
