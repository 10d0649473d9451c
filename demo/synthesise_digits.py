"""Writes demo/digits: strings of digits in espeak-ng's voices, to train a small recogniser on."""

import io
import random
import subprocess
from pathlib import Path

import soundfile
import soxr

RATE = 8000
DIGITS = ["ZERO", "ONE", "TWO", "THREE", "FOUR", "FIVE", "SIX", "SEVEN", "EIGHT", "NINE"]
# No voice is in both sets.
VOICES = {
    "train": ["m1", "m2", "m3", "m5", "m6", "m7", "f1", "f2", "f4", "f5"],
    "test": ["m4", "m8", "f3"],
}
STRINGS_PER_VOICE = 14


def main() -> None:
    chance, said = random.Random(0), set()
    for split, voices in VOICES.items():
        folder, lines = Path(__file__).parent / "digits" / split, ["audio\tspeaker\ttext\n"]
        folder.mkdir(parents=True, exist_ok=True)
        for voice in voices:
            for number in range(STRINGS_PER_VOICE):
                while (text := " ".join(chance.choices(DIGITS, k=chance.randint(3, 5)))) in said:
                    pass
                said.add(text)
                manner = ["-s", str(chance.randint(150, 200)), "-p", str(chance.randint(35, 65))]
                command = ["espeak-ng", "-v", f"en-us+{voice}", "-a", "60", *manner, "--stdout"]
                wav = subprocess.run([*command, text.lower()], capture_output=True, check=True)
                samples, rate = soundfile.read(io.BytesIO(wav.stdout))
                name, samples = f"{voice}-{number:02}.opus", soxr.resample(samples, rate, RATE)
                soundfile.write(
                    folder / name, samples, RATE, "OPUS", format="OGG", compression_level=0.98
                )
                lines.append(f"{name}\t{voice}\t{text}\n")
        (folder / "list.tsv").write_text("".join(lines))


if __name__ == "__main__":
    main()
