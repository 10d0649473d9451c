"""Options, as given in Python and in Kaldi's conf files."""

import subprocess
import sys

import numpy as np
import pytest

from asrbatch import Fbank, Mfcc, Spectrogram, UsageError
from asrbatch.features.config import parse_config
from asrbatch.options import declared, flag, spell
from tests.support import ROOT, kaldi


@pytest.mark.parametrize(
    ("rate", "length_ms", "sizes"),
    [(8000, 25, (200, 80, 256)), (22050, 25, (551, 220, 1024)), (10000, 25.3, (252, 100, 256))],
)
def test_sizes(rate, length_ms, sizes):
    front_end = Mfcc(sample_frequency=rate, frame_length=length_ms)
    assert (front_end.window_samples, front_end.shift_samples, front_end.fft_size) == sizes


def test_frame_counts():
    assert [Mfcc().count_frames(n) for n in (0, 399, 400, 559, 560)] == [0, 0, 1, 1, 2]
    assert [Mfcc(snip_edges=False).count_frames(n) for n in (0, 79, 80, 240)] == [0, 0, 1, 2]


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"num_mel_bins": 127}, "--num-mel-bins=127 leaves a mel filter with none"),
        ({"num_mel_bins": 2}, "from 3 to"),
        ({"num_mel_bins": 10**12}, "from 3 to"),
        ({"num_ceps": 24}, "--num-ceps=24"),
        ({"num_ceps": 0}, "--num-ceps=0"),
        ({"sample_frequency": 22050, "round_to_power_of_two": False}, "even frame, not 551"),
        ({"sample_frequency": 16}, "in hertz"),
        ({"sample_frequency": 44.1}, "whole number of hertz"),
        ({"frame_length": 0.025}, "in milliseconds"),
        ({"frame_length": 25000}, "must be 4 to 65536"),
        ({"frame_length": 1e300}, "--frame-length"),
        ({"frame_shift": 0.01}, "--frame-shift=0.01 is 0 samples"),
        ({"preemphasis_coefficient": 1.5}, "from 0 to 1"),
        ({"dither": float("nan")}, "takes a number"),
        ({"sample_scale": 0}, "--sample-scale"),
        ({"high_freq": 9000}, "0 to 8000 Hz"),
        ({"low_freq": 4000, "high_freq": -4000}, "must rise"),
        ({"vtln_warp": 0.9, "vtln_low": 10}, "--vtln-low"),
        ({"vtln_warp": 0.2, "vtln_low": 2000}, "knees"),
        ({"window_type": "blackmann"}, "one of povey"),
    ],
)
def test_refusals(options, cause):
    with pytest.raises(UsageError, match=cause):
        Mfcc(**options)


def test_samples_within_one_are_refused_unless_they_are_scaled():
    samples = np.random.default_rng(0).integers(-9000, 9000, 1000).astype(np.int16)
    unit, front_end = samples / 32768, Fbank(dither=0)
    with pytest.raises(UsageError, match="multiply them by 32768"):
        front_end.compute(unit)
    scaled = Fbank(dither=0, sample_scale=32768).compute(unit)
    assert np.array_equal(scaled, front_end.compute(samples))
    for quiet in (samples * 0, np.sign(samples)):
        assert np.array_equal(front_end.compute(quiet.astype(float)), front_end.compute(quiet))


def test_a_rate_in_place_of_the_key_is_refused():
    with pytest.raises(UsageError, match=r"Mfcc\(sample_frequency="):
        Mfcc().compute(np.zeros(800, np.int16), 8000)


def test_most_filters_that_fit():
    assert Fbank(num_mel_bins=126).dim == 126


def test_options_import_nothing_heavy():
    script = (
        "import sys, asrbatch.features.config as c; c.FRONT_ENDS['mfcc'](); print(*sys.modules)"
    )
    assert b"numpy" not in subprocess.check_output([sys.executable, "-c", script], cwd=ROOT)


@pytest.mark.parametrize("front_end_class", [Mfcc, Fbank, Spectrogram])
def test_every_option_of_kaldi_is_known_and_has_its_default(front_end_class):
    usage = kaldi(f"compute-{front_end_class.kind}-feats", check=False).stderr
    conf = "\n".join(
        line.split()[0] + "=" + line.rpartition("default = ")[2].removesuffix(")")
        for line in usage.splitlines()
        if line.startswith("  --") and "--help" not in line
    )
    values = parse_config(conf, "help", front_end_class)
    assert values.pop("min_duration") == "0"
    assert declared(front_end_class).keys() - values.keys() == {"seed", "sample_scale"}
    assert front_end_class(**values) == front_end_class()


@pytest.mark.parametrize(
    "text",
    [
        "--use-energy=false\n--num-ceps=20\n--snip-edges=true\n",
        "\ufeff# 설정\r\n\r\n  --use-energy=false # --a=0\r\n\t--num-ceps= 20\r\n--snip-edges",
        "--Use_Energy=F\r--NUM-CEPS=7\r--num_ceps=20\r--snip-edges=1#",
        "--use-energy=false --num-ceps=20 --snip-edges",
        "use-energy = false\n--num-ceps 20\n--snip-edges='True'\n",
        "--use-energy=0\n--num-ceps=20\n--allow-downsample=true\n--output-format=kaldi\n--channel=-1",
    ],
)
def test_conf_files_as_typed(text):
    assert Mfcc(**parse_config(text, "mfcc.conf", Mfcc)) == Mfcc(use_energy=False, num_ceps=20)


def test_conf_keeps_negative_numbers_and_run_options():
    values = parse_config("--high-freq -400\n--channel=1\n--min-duration=0.5", "conf", Fbank)
    assert values == {"high_freq": "-400", "channel": "1", "min_duration": "0.5"}


def test_conf_round_trip():
    front_end = Fbank(sample_scale=2**-5, frame_length=25.3, vtln_warp=1.1, use_power=False)
    text = "\n".join(f"{flag(name)}={spell(getattr(front_end, name))}" for name in declared(Fbank))
    assert Fbank(**parse_config(text, "conf", Fbank)) == front_end


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("--num-cepz=13", "did you mean --num-ceps"),
        ("--use-power=true", "use --features fbank"),
        ("--vtln-map=ark:spk2warp", "one --vtln-warp"),
        ("--output-format=htk", "--output-format is not supported"),
        ("--config=other.conf", "copy that file"),
        ("--num-ceps=7.0", "whole number"),
        ("--dither=0,5", "takes a number"),
        ("--dither", "takes a number"),
        ("--use-energy=", "true or false"),
        ("SOURCEKIND = WAVEFORM", "no option --sourcekind"),
        ("[mfcc]", "write --name=value"),
        ("--allow-downsample=true;--dither=0", "one option"),
    ],
)
def test_conf_errors_name_the_line_and_the_cause(line, cause):
    with pytest.raises(UsageError, match=f"^my.conf, line 2: .*{cause}"):
        parse_config(f"--dither=0\n{line}\n", "my.conf", Mfcc)
