"""The whole command on other kinds of corpus, each beside the Kaldi recipe for it."""

from collections.abc import Iterator

from benchmarks import inputs
from benchmarks.harness import Bench, Row
from benchmarks.kaldi_jobs import run_kaldi
from benchmarks.runs import run_command, wav_lines

_SEGMENT_S = 8


def measure(bench: Bench) -> Iterator[Row]:
    def compare(name: str, corpus: object, lines: list[str], *options: str, **kaldi: object) -> Row:
        ours = run_command(bench, corpus, "--dither=0", *options, repeats=2).seconds
        return Row(name, ours, run_kaldi(bench, lines, **kaldi)[0].seconds, "Kaldi")

    clips = inputs.corpus(bench, 10, seconds=1)
    yield compare("10 h of one-second clips", clips, wav_lines(clips))

    hours = inputs.corpus(bench, 10, seconds=3600)
    lines, data = wav_lines(hours), bench.scratch("data")
    segments = [
        f"{id}-{start:04d} {id} {start} {start + _SEGMENT_S - 0.5}"
        for id in (line.split()[0] for line in lines)
        for start in range(0, 3600, _SEGMENT_S)
    ]
    data.mkdir()
    for name, content in (("wav.scp", lines), ("segments", segments)):
        (data / name).write_text("\n".join(content) + "\n")
    yield compare("10 hour-long recordings with segments", data, lines, segments=segments)

    phone = inputs.corpus(bench, 20, rate=8000)
    native = "--sample-frequency=8000"
    yield compare("20 h at 8 kHz", phone, wav_lines(phone), native, options=f"--dither=0 {native}")

    for name, corpus, total in (
        ("8 kHz, resampled to 16", inputs.corpus(bench, 6, rate=8000), 6),
        ("48 kHz, resampled to 16", inputs.corpus(bench, 6, rate=48000), 6),
        ("48 kHz MP3", inputs.corpus(bench, 3, seconds=6, suffix="mp3", rate=48000), 3),
    ):
        lines = wav_lines(corpus, "sox {} -r 16000 -b 16 -t wav - |")
        yield compare(f"{total} h of {name}", corpus, lines)

    wav = inputs.corpus(bench, 4)
    lines = [
        f"sp{speed}-{line}"
        for speed in (0.9, 1.1)
        for line in wav_lines(wav, f"sox {{}} -t wav - speed {speed} |")
    ]
    lines = sorted(lines + wav_lines(wav), key=lambda line: line.split()[0][::-1])  # even halves
    yield compare("4 h at three speeds", wav, lines, "--speed=0.9,1.0,1.1")
