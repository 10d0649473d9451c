"""Texts to train on, and the real libraries that our files must agree with."""

import json
import lzma
import random
import subprocess
from functools import cache

from asrbatch.execution import WorkerOptions, start_workers
from asrbatch.pipeline.tokens.training import train_on_texts
from asrbatch.tokenizer.codec import Tokenizer
from asrbatch.tokenizer.options import TokenizerOptions
from tests.support import TOOLS, need, need_module, real_data

ALGORITHMS = ["bpe", "unigram", "wordpiece", "word", "syllable", "jamo"]

_TRAIN = """
def run(lines, size):
    tokenizer = Tokenizer(models.BPE(unk_token="<unk>"))
    tokenizer.pre_tokenizer = pre_tokenizers.Metaspace()
    trainer = trainers.BpeTrainer(vocab_size=size, special_tokens=["<unk>"], show_progress=False)
    tokenizer.train_from_iterator(lines, trainer)
    return "".join(f"{a} {b}\\n" for a, b in json.loads(tokenizer.to_str())["model"]["merges"])
"""
_ENCODE = """
def run(document, lines):
    tokenizer = Tokenizer.from_str(document)
    ids = [encoding.ids for encoding in tokenizer.encode_batch(lines)]
    return ids, tokenizer.decode_batch(ids)
"""


def _in_old_tokenizers(function, jobs):
    python = TOOLS / "tokenizers-0.23" / "bin" / "python"
    need(python.exists(), "tokenizers 0.23 in .tools/tokenizers-0.23")
    script = f"import json, sys\nfrom tokenizers import *\n{function}\n"
    script += "json.dump([run(*job) for job in json.load(sys.stdin)], sys.stdout)"
    done = subprocess.run(
        [python, "-I", "-c", script], input=json.dumps(jobs), capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def old_merges(jobs):
    """merges.txt as tokenizers 0.23 trains it, for each (lines, vocabulary size)."""
    return _in_old_tokenizers(_TRAIN, jobs)


def through_libraries(tokenizer, lines):
    """Library name to (ids, decoded lines), from the files alone."""
    document = tokenizer.files["tokenizer.json"].decode()
    library = need_module("tokenizers").Tokenizer.from_str(document)
    library = library.compile() if hasattr(library, "compile") else library
    ids = [encoding.ids for encoding in library.encode_batch(lines)]
    results = {
        "tokenizers": (ids, [library.decode(line) for line in ids]),
        "tokenizers 0.23": tuple(_in_old_tokenizers(_ENCODE, [(document, lines)])[0]),
    }
    if "tokenizer.model" in tokenizer.files:
        processor = sentencepiece_of(tokenizer)
        ids = processor.encode(lines)
        results["sentencepiece"] = ids, [processor.decode(line) for line in ids]
    return results


def sentencepiece_of(tokenizer):
    module = need_module("sentencepiece")
    return module.SentencePieceProcessor(model_proto=tokenizer.files["tokenizer.model"])


def train(lines, **settings):
    import pyarrow as pa

    texts = pa.chunked_array([lines], pa.large_string())
    with start_workers(WorkerOptions(), small=True) as workers:
        return Tokenizer(train_on_texts(workers, texts, TokenizerOptions(**settings)))


@cache
def real_lines(language):
    paths = sorted(real_data(f"text/{language}").glob("*.xz"))
    texts = (lzma.decompress(path.read_bytes()).decode() for path in paths)
    return [line for text in texts for line in text.splitlines()]


@cache
def made_up_lines(count=600, seed=0):
    """English-like and Korean-like words, some common and most rare."""
    stems = ["the", "a", "of", "speech", "read", "walk", "talk", "able", "un", "re", "1", "20"]
    stems += ["000", "학교", "사람", "말", "가", "먹", "듣", "café"]
    endings = ["", "", "", "s", "ed", "ing", ".", "...", "'s", "#", "는", "을", "에서", "ㅋㅋㅋ"]
    generator = random.Random(seed)

    def word():
        parts = generator.choices(stems, range(len(stems), 0, -1), k=generator.choice([1, 1, 2, 3]))
        return "".join(parts) + generator.choice(endings)

    return [" ".join(word() for _ in range(generator.randint(1, 12))) for _ in range(count)]


TEXT = "\n".join(made_up_lines()).replace("é", "e") + "\n"


def folder_contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}
