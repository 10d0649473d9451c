"""Other programs' tokenizers give their own libraries' ids, and transformers loads ours."""

import json
import shutil
import subprocess
import sys

import numpy as np
import pytest
import soundfile

import asrbatch
from asrbatch.errors import AsrbatchError, UsageError
from asrbatch.pipeline.tokens.folder import save
from asrbatch.tokenizer.whisper import LANGUAGE_CODES
from tests.support import cli, need_module
from tests.tokenizer.support import ALGORITHMS, made_up_lines, train
from tests.tokenizer.test_libraries import SYMBOLS, awkward_lines

WHISPER = "openai/whisper-tiny"
TEXTS = {"a": "THE SPEECH, READ.", "b": "학교는 WALKED", "c": "A ☃ TALKS"}
LINES = [*TEXTS.values(), "", " two  spaces ", "<|ko|> <|1.00|> <unk>", "tab\there"]


@pytest.fixture
def corpus(tmp_path):
    folder = tmp_path / "corpus"
    folder.mkdir()
    for seed, (id, text) in enumerate(TEXTS.items()):
        noise = np.random.default_rng(seed).uniform(-0.1, 0.1, 4000)
        soundfile.write(folder / f"{id}.wav", noise, 16000)
        (folder / f"{id}.txt").write_text(text, "utf-8")
    return folder


def sentencepiece_model(path, size=120, **settings):
    module, lines = need_module("sentencepiece"), map(str.upper, made_up_lines())
    with open(path, "wb") as file:
        module.SentencePieceTrainer.train(
            sentence_iterator=lines, model_writer=file, vocab_size=size, minloglevel=2, **settings
        )
    return module.SentencePieceProcessor(str(path))


def test_whisper_labels_are_the_processors(corpus, tmp_path):
    transformers, out = need_module("transformers"), tmp_path / "out"
    processor = transformers.WhisperProcessor.from_pretrained(WHISPER)
    plain = asrbatch.open_tokenizer(f"hf://{WHISPER}")
    assert plain.encode_batch(LINES) == processor.tokenizer(LINES).input_ids
    assert len(plain) == len(processor.tokenizer)

    processor.tokenizer.set_prefix_tokens(language="korean", task="transcribe")
    data = asrbatch.run(corpus, out, tokenizer=f"hf://{WHISPER}#language=Korean,task=transcribe")
    copy = transformers.AutoTokenizer.from_pretrained(out / "tokenizer")
    for id, text in TEXTS.items():
        assert list(data.token_ids[id]) == processor(text=text).input_ids == copy(text).input_ids
        assert data.tokenizer.decode(data.token_ids[id]) == text
    with pytest.raises(UsageError, match="cannot load a Hugging Face"):
        asrbatch.export(out, "wenet", tmp_path / "wenet", any_front_end=True)

    processor.save_pretrained(tmp_path / "saved")
    saved = asrbatch.open_tokenizer(tmp_path / "saved")
    assert saved.encode_batch(LINES) == processor.tokenizer(LINES).input_ids
    assert saved.files["tokenizer.json"] == (tmp_path / "saved" / "tokenizer.json").read_bytes()
    assert asrbatch.open_tokenizer(f"{out}#task=translate").pieces("")[1:3] == [
        *("<|ko|>", "<|translate|>")
    ]
    for setting, cause in [("language=yue", "no language"), ("task=x", "no task"), ("a=b", "as #")]:
        with pytest.raises(UsageError, match=cause):
            asrbatch.open_tokenizer(f"{out}#{setting}")


def test_whispers_languages_are_those_of_transformers():
    module = need_module("transformers.models.whisper.tokenization_whisper")
    assert LANGUAGE_CODES == module.TO_LANGUAGE_CODE


def test_wav2vec2_labels_are_its_tokenizers(tmp_path):
    kind = need_module("transformers").Wav2Vec2CTCTokenizer
    units = [*"ACDEHKLPRST|학교", "[noise]", "[UNK]", "[PAD]"]
    (tmp_path / "vocab.json").write_text(json.dumps({unit: n for n, unit in enumerate(units)}))
    with pytest.raises(UsageError, match="lacks <unk>"):
        asrbatch.open_tokenizer(tmp_path / "vocab.json")
    kind(tmp_path / "vocab.json", unk_token="[UNK]", pad_token="[PAD]").save_pretrained(tmp_path)
    lines = LINES + awkward_lines(300, seed=4, extra=["THE", "[UNK]", "<s>", "<pad>", "|", "☃☃"])
    lines = [line for line in lines if "\x1c" not in line]  # a space to Python, and not to Rust
    for source in (str(tmp_path), "hf://facebook/wav2vec2-base-960h"):
        ours = asrbatch.open_tokenizer(source)
        theirs = kind.from_pretrained(source.removeprefix("hf://"))
        assert list(zip(lines, ours.encode_batch(lines), strict=True)) == [
            (line, theirs(line).input_ids) for line in lines
        ]
        assert len(ours) == len(theirs)
        assert ours.decode([theirs.pad_token_id, *ours.encode("THE SPEECH")]) == "THE SPEECH"


def test_a_sentencepiece_model_serves_runs_updates_sets_and_exports(corpus, tmp_path):
    out, dev, model = tmp_path / "out", tmp_path / "dev", tmp_path / "spm.model"
    theirs = sentencepiece_model(model, model_type="bpe")
    data = asrbatch.run(corpus, out, tokenizer=model)
    assert (out / "tokenizer" / "tokenizer.model").read_bytes() == model.read_bytes()
    expected = theirs.encode(list(TEXTS.values()))
    assert [list(data.token_ids[id]) for id in TEXTS] == expected
    assert data.tokenizer.options.algorithm == "bpe"
    asrbatch.export(out, "wenet", tmp_path / "wenet", any_front_end=True)
    assert (tmp_path / "wenet" / "bpe.model").read_bytes() == model.read_bytes()

    ids = sum(expected, [])
    rate = asrbatch.run(corpus, dev, like=out).tokenizer.info["unknown_rate"]
    assert rate == ids.count(theirs.unk_id()) / len(ids) > 0
    with pytest.raises(UsageError, match="--tokenizer"):
        asrbatch.run(corpus, out)
    asrbatch.run(corpus, out, tokenizer=out / "tokenizer")
    asrbatch.open(dev)

    sentencepiece_model(model, size=70)
    assert asrbatch.run(corpus, out, tokenizer=model).tokenizer.options.algorithm == "unigram"
    with pytest.raises(AsrbatchError, match="another tokenizer"):
        asrbatch.open(dev)
    asrbatch.run(corpus, out, tokenizer="char")
    asrbatch.clean(out)
    assert asrbatch.open(out).tokenizer.options.algorithm == "syllable"


def test_a_tokenizer_json_is_neither_cut_nor_padded_and_needs_no_large_library(tmp_path):
    ours, path = train(made_up_lines(), vocab_size=200), tmp_path / "Mine.JSON"
    document = json.loads(ours.files["tokenizer.json"])
    document["truncation"] = {"max_length": 2, "strategy": "LongestFirst", "stride": 0}
    document["model"]["dropout"] = 0.9
    path.write_text(json.dumps(document))
    assert asrbatch.open_tokenizer(path).encode_batch(LINES) == ours.encode_batch(LINES)
    script = (
        f"import sys, asrbatch; asrbatch.open_tokenizer({str(path)!r}).encode('a')\n"
        "assert not {'torch', 'transformers', 'sentencepiece'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script], check=True)


def test_info_describes_a_model(tmp_path):
    sentencepiece_model(tmp_path / "spm.model")
    assert "SentencePiece" in cli("info", tmp_path / "spm.model").stdout


def test_what_cannot_work_is_refused_by_name(tmp_path):
    def refusal(path):
        with pytest.raises(UsageError) as raised:
            asrbatch.open_tokenizer(path)
        return str(raised.value)

    assert "holds no tokenizer" in refusal(tmp_path)
    sentencepiece_model(tmp_path / "a.model")
    assert len(asrbatch.open_tokenizer(tmp_path)) == 120
    assert "is not Whisper's" in refusal(f"{tmp_path}#language=en")
    shutil.copy(tmp_path / "a.model", tmp_path / "b.model")
    assert "a.model and b.model" in refusal(tmp_path)
    (tmp_path / "tokenizer_config.json").write_text("{}")
    assert "has no tokenizer.json" in refusal(tmp_path)
    for name, kind in [("x.model", "SentencePiece"), ("x.json", "Hugging Face")]:
        for content in ("", "{}", "a 1\n"):
            (tmp_path / name).write_text(content)
            assert f"is no {kind} tokenizer" in refusal(tmp_path / name)


@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_autotokenizer_loads_our_folders(tmp_path, algorithm):
    symbols = SYMBOLS | {"reserved": SYMBOLS["reserved"] + ",<sc>"}
    ours = train(made_up_lines(), algorithm=algorithm, vocab_size=300, **symbols)
    save(str(tmp_path), ours.files)
    theirs = need_module("transformers").AutoTokenizer.from_pretrained(tmp_path)
    lines = awkward_lines(300, seed=3, extra=["<sc>"])
    assert theirs(lines).input_ids == ours.encode_batch(lines)
    assert len(theirs) == len(ours)
    last = len(ours) - 1
    assert (theirs.pad_token_id, theirs.unk_token_id, theirs.eos_token_id) == (0, 1, last)
    assert "<sc>" in theirs.all_special_tokens
    ids = [last, *ours.encode("the speech"), 0]
    assert theirs.decode(ids, skip_special_tokens=True) == "the speech"
    theirs.save_pretrained(tmp_path / "saved")
    saved = asrbatch.open_tokenizer(tmp_path / "saved")
    assert saved.encode_batch(lines) == ours.encode_batch(lines)
    assert saved.decode(ids) == "the speech"
