"""Tokenizer training beside SentencePiece, tokenizers 0.23 and YouTokenToMe.

Each trainer runs in a new process on every core, and the clock covers its training call: reading
the text, training and saving, but not the imports before it. The 12 MB texts are real. Larger ones
continue them as a Pitman-Yor process, so that the vocabulary grows as real text's does; see `grow`.

Every trainer gets the best of three runs, or of fewer once they have taken ten seconds. --scale 1
measures 12 MB and 100 MB, and --scale 10 takes the larger text to 1 GB.
"""

import json
import lzma
import subprocess
import sys
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from asrbatch.execution import usable_cores
from benchmarks.harness import ASRBATCH, REAL_DATA, TOOLS, Bench, Row, time_command

VOCAB_SIZE = 16_000
WORDS_PER_LINE = 16
RUNS, ENOUGH_SECONDS = 3, 10

# Name to (Python, imports, the training call).
TRAINERS = {
    "asrbatch": (
        sys.executable,
        "from asrbatch import train_tokenizer",
        "train_tokenizer(text, out, algorithm=algorithm, vocab_size=size)",
    ),
    "YouTokenToMe": (
        TOOLS / "youtokentome" / "bin" / "python",
        "from youtokentome import BPE",
        "BPE.train(text, out + '/model', size, n_threads=cores)",
    ),
    "tokenizers": (
        TOOLS / "tokenizers-0.23" / "bin" / "python",
        "from tokenizers import Tokenizer, models, pre_tokenizers as cut, trainers",
        "bpe = algorithm == 'bpe'\n"
        "t = Tokenizer(models.BPE() if bpe else models.WordPiece())\n"
        "t.pre_tokenizer = cut.Metaspace() if bpe else cut.WhitespaceSplit()\n"
        "trainer = trainers.BpeTrainer if bpe else trainers.WordPieceTrainer\n"
        "t.train([text], trainer(vocab_size=size, show_progress=False))\n"
        "t.save(out + '/tokenizer.json')",
    ),
    "SentencePiece": (
        sys.executable,
        "from sentencepiece import SentencePieceTrainer",
        "SentencePieceTrainer.train(input=text, model_prefix=out + '/model', vocab_size=size,"
        " model_type=algorithm, character_coverage=1.0, normalization_rule_name='identity',"
        " num_threads=cores, minloglevel=2)",
    ),
}
_SCRIPT = """import json, sys, time
{imports}
text, out, algorithm, size, cores = json.loads(sys.argv[1])
start = time.perf_counter()
{call}
seconds = time.perf_counter() - start
peak = int(open("/proc/self/status").read().split("VmHWM:")[1].split()[0]) * 1024 / 1e6
print(json.dumps([seconds, peak]))
"""
_PEERS = {
    "bpe": ["YouTokenToMe", "tokenizers", "SentencePiece"],
    "unigram": ["SentencePiece"],
    "wordpiece": ["tokenizers"],
}


class Cost(NamedTuple):
    seconds: float
    megabytes: float


def run_trainer(bench: Bench, name: str, text: Path, algorithm: str, runs: int = RUNS) -> Cost:
    python, imports, call = TRAINERS[name]
    costs: list[Cost] = []
    while len(costs) < runs and sum(cost.seconds for cost in costs) < ENOUGH_SECONDS:
        (out := bench.scratch(name)).mkdir()
        size = min(VOCAB_SIZE, max(4000, text.stat().st_size // 300))
        job = json.dumps([str(text), str(out), algorithm, size, usable_cores()])
        command = [python, "-c", _SCRIPT.format(imports=imports, call=call), job]
        done = subprocess.run(command, capture_output=True, check=True, cwd=out)
        costs.append(Cost(*json.loads(done.stdout.splitlines()[-1])))
    return min(costs)


def real_text(language: str) -> str:
    paths = sorted((REAL_DATA / "text" / language).glob("*.xz"))
    return "".join(lzma.decompress(path.read_bytes()).decode() for path in paths)


def grow(real: str, size: int, path: Path) -> None:
    """Write `real`, cut or continued to `size` bytes.

    With d the share of distinct words that occur once, the next word is new with probability
    d * distinct / all, and otherwise an old one in proportion to its count less d. That keeps
    Zipf's law, and the vocabulary grows as the text's length to the power d (Heaps' law). A new
    word is the start of one distinct real word joined to the end of another.
    """
    data = real.encode()
    if size <= len(data):
        lines = data.splitlines(keepends=True)
        path.write_bytes(b"".join(lines[:: len(data) // size]))
        return
    generator, seen = np.random.default_rng(0), Counter(real.split())
    words, counts = list(seen), np.array(list(seen.values()))
    known, originals, discount = set(words), len(words), np.mean(counts == 1)
    with open(path, "wb") as file:
        file.write(data)
        while (missing := size - file.tell()) > 0:
            batch = min(counts.sum() // 10, missing // 6 + 1000)
            first, wanted = len(words), len(words) * (1 + discount * batch / counts.sum())
            while len(words) < wanted:
                for a, b in generator.integers(originals, size=(1000, 2)).tolist():
                    word = words[a][: (len(words[a]) + 1) // 2] + words[b][len(words[b]) // 2 :]
                    if word not in known and len(words) < wanted:
                        known.add(word)
                        words.append(word)
            chances = (counts - discount) / (counts - discount).sum()
            drawn = generator.multinomial(batch - (len(words) - first), chances)
            drawn = np.append(drawn, np.ones(len(words) - first, int))
            counts = np.append(counts, np.zeros(len(words) - first, int)) + drawn
            chosen = generator.permutation(np.repeat(np.array(words, object), drawn)).tolist()
            starts = range(0, len(chosen), WORDS_PER_LINE)
            lines = (" ".join(chosen[start : start + WORDS_PER_LINE]) + "\n" for start in starts)
            file.write("".join(lines).encode())


def text_of(bench: Bench, language: str, megabytes: float) -> Path:
    path = bench.folder / f"text-{language}-{megabytes:g}.txt"
    if not path.exists():
        partial = path.with_suffix(".partial")
        bench.folder.mkdir(parents=True, exist_ok=True)
        grow(real_text(language), int(megabytes * 1e6), partial)
        partial.rename(path)
    return path


def _compare(bench: Bench, case: str, text: Path, algorithm: str, names: list[str]) -> list[Row]:
    """Time against the fastest of the peers `names`, and memory against the smallest."""
    ours = run_trainer(bench, "asrbatch", text, algorithm)
    peers = {name: run_trainer(bench, name, text, algorithm) for name in names}
    seconds = {name: cost.seconds for name, cost in peers.items()}
    megabytes = {name: cost.megabytes for name, cost in peers.items()}
    return [
        _beside_best(case, ours.seconds, seconds),
        _beside_best(f"{case}, peak memory", ours.megabytes, megabytes, "MB"),
    ]


def _beside_best(case: str, ours: float, peers: dict[str, float], unit: str = "s") -> Row:
    best, *others = sorted(peers, key=peers.__getitem__)
    note = ", ".join(f"{name} {peers[name]:,.1f} {unit}" for name in others)
    return Row(case, ours, peers[best], best, unit, note)


def _compactness(bench: Bench, language: str, label: str) -> Row:
    """Unigram's tokens on every 20th line, after training on others."""
    from sentencepiece import SentencePieceProcessor

    lines = real_text(language).splitlines()[:: max(1, round(0.5 / bench.scale))]
    text, unseen, totals = bench.scratch("seen").with_suffix(".txt"), lines[::20], []
    text.write_text("\n".join(line for n, line in enumerate(lines) if n % 20), "utf-8")
    for name in ("asrbatch", "SentencePiece"):
        run_trainer(bench, name, text, "unigram", runs=1)
        (path,) = (bench.folder / "scratch" / name).glob("*.model")
        model = SentencePieceProcessor(str(path))
        totals.append(sum(map(len, model.encode(unseen))))
    note = f"{len(model):,} pieces; ours are {totals[0] / totals[1] - 1:+.2%}"
    return Row(f"unigram, unseen {label}", *totals, "SentencePiece", "tokens", note)


def _commands(bench: Bench, case: str, text: Path, peers: list[str]) -> Iterator[Row]:
    """Whole commands, start-up included, each beside the fastest of these peers."""
    out, trained = bench.scratch(), {}
    train = [ASRBATCH, "tokenizer", "train", text, out, "--vocab-size", VOCAB_SIZE]
    for peer in peers:
        (theirs := bench.scratch(peer)).mkdir()
        python, imports, call = TRAINERS[peer]
        job = json.dumps([str(text), str(theirs), "bpe", VOCAB_SIZE, usable_cores()])
        trained[peer] = _best([python, "-c", _SCRIPT.format(imports=imports, call=call), job])
    yield _beside_best(f"bpe, {case}, whole command", _best(train), trained)

    encode = (
        "import sys, sentencepiece as s\n"
        "model = s.SentencePieceProcessor(sys.argv[1])\n"
        "for ids in model.encode(sys.stdin.read().splitlines()): print(' '.join(map(str, ids)))"
    )
    others = {"SentencePiece": f'{sys.executable} -c "{encode}" {out}/tokenizer.model < {text}'}
    if (peer := "YouTokenToMe") in peers:
        yttm = f"{Path(TRAINERS[peer][0]).with_name('yttm')} encode --n_threads {usable_cores()}"
        others[peer] = f"{yttm} --model {out.with_name(peer)}/model --output_type id < {text}"
    ours = _best(f"{ASRBATCH} tokenizer encode {out} --ids < {text}")
    encoded = {name: _best(command) for name, command in others.items()}
    yield _beside_best(f"encode, {case}, whole command", ours, encoded)


def _best(command: str | list) -> float:
    seconds: list[float] = []
    while len(seconds) < RUNS and sum(seconds) < ENOUGH_SECONDS:
        seconds.append(time_command(command).seconds)
    return min(seconds)


def measure(bench: Bench) -> Iterator[Row]:
    if not (REAL_DATA / "text").exists():
        print("skipped: this needs the real text (set ASRBATCH_DATA)", file=sys.stderr)
        return
    installed = {name for name, (python, _, _) in TRAINERS.items() if Path(python).exists()}
    small, large = max(1.0, 11.5 * min(bench.scale, 1)), 100 * bench.scale
    peers = {kind: [name for name in names if name in installed] for kind, names in _PEERS.items()}
    for language, label in (("en", "English"), ("ko", "Korean")):
        text = text_of(bench, language, small)
        case = f"{text.stat().st_size / 1e6:.0f} MB of {label}"
        for algorithm, names in peers.items():
            if names:
                yield _compare(bench, f"{algorithm}, {case}", text, algorithm, names)[0]
        yield _compactness(bench, language, label)
        yield from _commands(bench, case, text, peers["bpe"])
        text, case = text_of(bench, language, large), f"{large:g} MB of {label}"
        seconds, memory = _compare(bench, f"bpe, {case}", text, "bpe", peers["bpe"])
        yield from (seconds, memory)
        # The slower trainers would take minutes more.
        yield from _commands(bench, case, text, sorted({seconds.peer_name, *peers["bpe"][:1]}))
