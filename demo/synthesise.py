"""Regenerate demo/corpus with espeak-ng: python demo/synthesise.py"""

import io
import subprocess
from pathlib import Path

import soundfile
import soxr

RATE = 16000
VOICES = {"en1": "en-us", "en2": "en-gb+f3", "ko1": "ko", "ko2": "ko+f3"}
SENTENCES = {
    "en1": [
        "The morning train was late again",
        "Please leave the window open",
        "She bought seven green apples",
        "We walked along the river",
        "The library closes at nine",
        "Rain is coming this evening",
        "Put the books on the table",
    ],
    "en2": [
        "The evening train leaves at seven",
        "Could you open the kitchen door",
        "He is reading in the garden",
        "The river froze last winter",
        "Bring a warm jacket with you",
        "They walked to the library",
        "Fresh bread smells very good",
    ],
    "ko1": [
        "아침 기차가 또 늦었습니다",
        "창문을 열어 주세요",
        "사과 일곱 개를 샀습니다",
        "우리는 강을 따라 걸었다",
        "도서관은 아홉 시에 닫아요",
        "저녁에 비가 옵니다",
        "책을 책상 위에 두세요",
    ],
    "ko2": [
        "저녁 기차는 일곱 시에 떠나요",
        "부엌 문을 닫아 주세요",
        "마당에서 책을 읽습니다",
        "지난 겨울에 강이 얼었다",
        "따뜻한 옷을 입으세요",
        "우리는 도서관에 갑니다",
        "아침에 빵을 먹었습니다",
    ],
}


def speak(sentence: str, voice: str, path: Path) -> None:
    command = ["espeak-ng", "-v", voice, "-a", "60", "--stdout", sentence]
    wav = subprocess.run(command, capture_output=True, check=True).stdout
    samples, rate = soundfile.read(io.BytesIO(wav))
    soundfile.write(path, soxr.resample(samples, rate, RATE), RATE, "PCM_16", compression_level=1)


def main() -> None:
    for speaker, sentences in SENTENCES.items():
        folder = Path(__file__).parent / "corpus" / speaker / "1"
        folder.mkdir(parents=True, exist_ok=True)
        lines = []
        for number, sentence in enumerate(sentences):
            utterance = f"{speaker}-1-{number:04}"
            speak(sentence, VOICES[speaker], folder / f"{utterance}.flac")
            lines.append(f"{utterance} {sentence.upper()}\n")
        (folder / f"{speaker}-1.trans.txt").write_text("".join(lines), encoding="utf-8")


if __name__ == "__main__":
    main()
