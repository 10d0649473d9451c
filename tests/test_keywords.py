"""In Python, errors name options as keywords."""

import pickle

import pytest

import asrbatch
from asrbatch.cli import main
from asrbatch.errors import BadAudio, keeping_flags
from asrbatch.public.keywords import in_keywords
from tests.support import DEMO_CORPUS


@pytest.fixture
def messages_as_written():
    """Here errors read as they do for users."""


@pytest.mark.parametrize(
    ("written", "shown"),
    [
        ("if it is meant, add --max-removed 21", "if it is meant, add max_removed=21"),
        ("add --max-removed 5%.", "add max_removed='5%'."),
        ("give another OUT, or --overwrite", "give another OUT, or overwrite=True"),
        ("--quiet takes true or false", "quiet= takes true or false"),
        ("give --vocab-size or --merges, not both", "give vocab_size= or merges=, not both"),
        ("use --algorithm bpe, unigram", "use algorithm='bpe', unigram"),
        ("add --features mfcc|fbank", "add features='mfcc'|'fbank'"),
        ("with --text-rule no-punctuation; so", "with text_rule='no-punctuation'; so"),
        ("has --splice=3,2 (not 5,5), --dither=0", "has splice=(3, 2) (not (5, 5)), dither=0"),
        ("than /a: --pitch=true (not false); so", "than /a: pitch=True (not False); so"),
        ("--snip-edges is no option of logmel", "snip_edges= is no option of logmel"),
        ("so (--check-like=false) is", "so (check_like=False) is"),
        ("give --tokenizer none", "give tokenizer=None"),
        ("or --tokenizer /my out/tokenizer to", "or tokenizer=/my out/tokenizer to"),
        ("the run's --tokenizer FOLDER isn't --like", "the run's tokenizer=FOLDER isn't like="),
        ("no option --sped; did you mean --speed?", "no option --sped; did you mean speed=?"),
        ("there is no option --sp-ed; see", "there is no option sp_ed=; see"),
        ("'a --like' is at /b; drop --like", "'a --like' is at /b; drop like="),
    ],
)
def test_flags_become_keywords(written, shown):
    assert in_keywords(written) == shown


@pytest.mark.parametrize(
    "message",
    [
        "refresh it with: asrbatch run --channel=1 'my; corpus' dev --like train --overwrite",
        "run 'asrbatch verify --forget-damaged out' first",
        "give the file that `dask scheduler --workers 2` writes",
        "follow it by add-deltas --delta-order=2 --delta-window=2",
        "steps/make_mfcc.sh --config conf",
        "sbatch: unrecognized option --partition",
        "there is no utterance '--like'",
        'the transcript "it\'s --speed 2" is too long',
        "/data/--like/a.wav and /data/b--speed and /data/take --speed 2.wav are missing",
        "/data/my take --speed 2/a.wav is missing",
        "--quiet.wav is missing",
    ],
)
def test_commands_paths_and_users_text_stay(message):
    assert in_keywords(message) == message


def test_python_gets_keywords_and_the_command_gets_flags(tmp_path, capsys):
    assert main(["run", str(DEMO_CORPUS), str(tmp_path), "--vocab-size=9", "--merges=9"]) == 2
    assert "give --vocab-size or --merges" in capsys.readouterr().err
    with pytest.raises(asrbatch.UsageError, match="^give vocab_size= or merges="):
        asrbatch.run(DEMO_CORPUS, tmp_path, vocab_size=9, merges=9)
    with pytest.raises(asrbatch.UsageError, match="option vocab_sise=; did you mean vocab_size="):
        asrbatch.run(DEMO_CORPUS, tmp_path, vocab_sise=9)
    with pytest.raises(asrbatch.UsageError, match="^num_ceps=99 must be from 1 to num_mel_bins="):
        asrbatch.Mfcc(num_ceps=99)


def test_a_run_and_a_background_job_name_keywords(tmp_path):
    clips, out = sorted(DEMO_CORPUS.rglob("*.flac"))[:3], tmp_path / "out"
    with pytest.warns(asrbatch.SkippedWarning, match="raise max_skipped=$"):
        asrbatch.run([*clips, tmp_path / "lost.wav"], out, workers=1, quiet=True)
    with pytest.raises(asrbatch.UsageError, match="add max_removed=2"):
        asrbatch.run(clips[:1], out, workers=1, quiet=True)
    with pytest.raises(asrbatch.AsrbatchError, match="add max_removed=2"):
        asrbatch.submit(clips[:1], out, workers=1, quiet=True).result()


def test_the_process_that_shows_an_error_chooses_its_spelling():
    error = pickle.loads(pickle.dumps(asrbatch.UsageError("add --max-removed 21")))
    assert str(error) == "add max_removed=21"
    with keeping_flags():
        assert str(error) == "add --max-removed 21"
    assert str(BadAudio("pass --allow-commands")) == "pass --allow-commands"
