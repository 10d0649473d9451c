"""`data.padded` and its batches, against Whisper's own processor and model."""

import pickle
from functools import partial

import numpy as np
import pyarrow as pa
import pytest
import soundfile

import asrbatch
from tests.reading.common import transcribed_rows
from tests.support import need_module, real_data

MODEL = "openai/whisper-tiny"


@pytest.fixture(scope="module")
def processor():
    processors = need_module("transformers").WhisperProcessor
    return processors.from_pretrained(MODEL, language="en", task="transcribe")


@pytest.fixture(scope="module")
def whisper(tmp_path_factory, processor):
    """With clips of one sample, of whole frames, of one sample more, and of all 30 s."""
    folder, rows = tmp_path_factory.mktemp("whisper"), transcribed_rows()[::9]
    speech = soundfile.read(rows[0]["audio"], dtype="int16")[0][3000:]
    for count in (1, 16000, 16001, 480000):
        soundfile.write(folder / f"{count}.wav", np.resize(speech, count), 16000)
        rows.append({"id": f"n{count}", "audio": str(folder / f"{count}.wav"), "text": "Hello."})
    processor.save_pretrained(folder / "processor")
    options = {"preset": "whisper", "tokenizer": folder / "processor", "quiet": True}
    return asrbatch.run(pa.Table.from_pylist(rows), folder / "out", **options)


def theirs(processor, data):
    clips = [soundfile.read(path.as_py(), dtype="float32")[0] for path in data.utterances["audio"]]
    return processor(clips, sampling_rate=16000, return_attention_mask=True, return_tensors="pt")


def test_model_inputs_are_the_processors(whisper, processor):
    # A Trainer gives the examples of every dataset to the training set's collator.
    collate = whisper.padded.subset("n1").examples().model_inputs
    ours, expected = collate(list(whisper.padded.examples())), theirs(processor, whisper)
    np.testing.assert_allclose(ours["input_features"], expected["input_features"], atol=2e-4)
    np.testing.assert_array_equal(ours["attention_mask"], expected["attention_mask"])
    labels = processor.tokenizer(whisper.utterances["text"].to_pylist(), padding=True)
    masked = np.where(labels["attention_mask"], labels["input_ids"], -100)
    np.testing.assert_array_equal(ours["labels"], masked[:, 1:])


def test_every_way_to_read_gives_the_same_rows(whisper):
    view = pickle.loads(pickle.dumps(whisper.padded)).subset(min_duration=0.0001)
    expected = np.stack([view[id] for id in view])
    assert expected.shape == (len(whisper) - 1, 3000, 80) and (view.lengths == 3000).all()
    assert np.array_equal(list(view.values()), expected)
    assert np.array_equal(view.at(1, 50, -5), expected[1, 50:-5])
    assert np.array_equal(view.to_dask(1700).compute(), expected.reshape(-1, 80))
    batch = next(iter(view.frame_batches(500)))
    assert np.array_equal(batch.features, expected[batch.utterances, batch.frames])
    examples = asrbatch.mix([view]).examples()
    for batch in examples.batches(examples.sampler(max_frames=9000)):
        assert np.array_equal(batch.features, view.read_many(batch.ids))
        assert len(batch.ids) <= 3


def test_other_front_ends_have_no_padded_view(halves):
    data, *_ = halves
    with pytest.raises(asrbatch.UsageError, match="--preset whisper"):
        data.padded  # noqa: B018
    need_module("torch")
    examples = data.examples()
    inputs = examples.model_inputs([examples[0], examples[1]])
    assert inputs["attention_mask"].sum(1).tolist() == data.lengths[:2].tolist()
    assert [int(n) for n in inputs["labels"][0] if n != -100] == list(examples[0].tokens)


def transcribe_both_ways(data, processor):
    model = need_module("transformers").WhisperForConditionalGeneration.from_pretrained(MODEL)
    examples = data.padded.examples(tokens=False)
    return [
        processor.batch_decode(model.generate(**inputs, language="en"), skip_special_tokens=True)
        for inputs in (examples.model_inputs(list(examples)), theirs(processor, data))
    ]


def test_the_model_gives_the_same_transcripts(processor, tmp_path):
    chapter = real_data("speech/LibriSpeech/test-clean/1089/134686")
    data = asrbatch.run(chapter, tmp_path / "out", preset="whisper", quiet=True)
    shortest = data.utterances.sort_by("seconds")["id"][:2]
    ours, expected = transcribe_both_ways(data.subset(shortest), processor)
    assert ours == expected and all(len(text.split()) > 2 for text in ours)


def test_a_waveforms_collator_is_told_whether_the_model_takes_a_mask(processor, tmp_path):
    rows = pa.Table.from_pylist(transcribed_rows()[:2])
    data = asrbatch.run(rows, tmp_path / "out", features="waveform", tokenizer=None, quiet=True)
    examples = data.examples()
    collate = partial(examples.model_inputs, list(examples))
    with pytest.raises(asrbatch.UsageError, match="return_attention_mask"):
        collate()
    assert list(collate(attention_mask=False)) == ["input_values"]
    assert collate(attention_mask=True)["attention_mask"].sum(1).tolist() == list(data.lengths)


def test_masks_fall_on_the_speech_and_not_on_the_padding(whisper):
    augment = asrbatch.SpecAugment(probability=1, frequency_masks=0, time_fraction=0.5, fill=9)
    view = whisper.padded.subset(min_duration=1)
    examples = view.examples(transform=[lambda example: example._replace(text=""), augment])
    inputs = examples.model_inputs(list(examples))
    masked = (inputs["input_features"] == 9).all(1)
    assert masked.any() and not masked[inputs["attention_mask"] == 0].any()


def test_outs_in_two_languages_keep_their_own_labels(whisper, tmp_path):
    row = transcribed_rows()[-1] | {"id": "other"}
    tokenizer = f"{whisper.outs[0]}/tokenizer#language=ko"
    run = partial(asrbatch.run, pa.Table.from_pylist([row]), tmp_path / "ko", preset="whisper")
    with pytest.raises(asrbatch.UsageError, match="a pretrained model's own"):
        run().token_ids["other"]
    with pytest.raises(asrbatch.UsageError, match="/tokenizer#language=CODE"):
        asrbatch.mix([tmp_path / "ko", whisper])
    korean = run(tokenizer=tokenizer)
    expected = dict(whisper.token_ids) | dict(korean.token_ids)
    assert {whisper.tokenizer.tokens[ids[1]] for ids in expected.values()} == {"<|en|>", "<|ko|>"}
    assert dict(asrbatch.open(korean.outs + whisper.outs).token_ids) == expected
    examples = pickle.loads(pickle.dumps(asrbatch.mix([whisper, korean]).padded.examples()))
    assert {example.id: example.tokens.tolist() for example in examples} == expected


def test_transcripts_with_more_labels_than_the_model_takes_are_named(whisper, tmp_path, capsys):
    clip = transcribed_rows()[0]["audio"]
    table = {
        "id": ["fits", "long"],
        "audio": [clip] * 2,
        "text": ["a" + " a" * n for n in (443, 444)],
    }
    options = {"preset": "whisper", "tokenizer": f"{whisper.outs[0]}/tokenizer"}
    data = asrbatch.run(pa.table(table), tmp_path / "out", columns="start=none", **options)
    examples = data.padded.examples()
    assert [examples.model_inputs([one])["labels"].shape[1] for one in examples] == [448, 449]
    assert "training fails on 1 transcript with more" in capsys.readouterr().err
    suspects = asrbatch.find_suspects(data).to_pylist()
    assert [row["id"] for row in suspects if row["sign"] == "too many tokens"] == ["long"]
