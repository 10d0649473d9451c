"""Kaldi's pitch features, appended to a front end as steps/make_mfcc_pitch.sh does."""

import math
from dataclasses import dataclass, field
from typing import Any, ClassVar

from asrbatch.errors import UsageError
from asrbatch.features.extractor import Extractor, FrameStream, Legend
from asrbatch.features.kaldi import FrontEnd, MelFrontEnd, Mfcc, Spectrogram
from asrbatch.options import convert_fields, declared, flag, option, spell, take

_MAX_SECONDS = 1800.0
_MAX_BACKPOINTERS = 2**27  # one for each frame and candidate pitch
_MAX_CANDIDATES = 8192
_RANGES = {
    "min_f0": (10, 4000),
    "max_f0": (10, 4000),
    "penalty_factor": (1e-6, 1e6),
    "delta_pitch": (1e-4, 1),
    "nccf_ballast": (0, 1e9),
    "lowpass_filter_width": (1, 100),
    "upsample_filter_width": (1, 100),
    "pitch_frame_length": (1, 2000),
    "pitch_preemphasis_coefficient": (0, 1),
    "pov_scale": (-1e6, 1e6),
    "pov_offset": (-1e6, 1e6),
    "pitch_scale": (-1e6, 1e6),
    "delta_pitch_scale": (-1e6, 1e6),
    "delta_pitch_noise_stddev": (0, 1),
    "normalization_left_context": (0, 10**6),
    "normalization_right_context": (0, 10**6),
    "pitch_delta_window": (1, 50),
    "pitch_delay": (0, 100),
}
# Kaldi's names for the options that have another meaning, or none, on our command line.
_OUR_NAMES = {
    name: f"pitch_{name}"
    for name in ("frame_length", "snip_edges", "preemphasis_coefficient", "delta_window", "delay")
}
_COLUMNS = ("add_pov_feature", "add_normalized_log_pitch", "add_delta_pitch", "add_raw_log_pitch")


@dataclass(frozen=True, kw_only=True)
class _Tracking:
    """The options of compute-kaldi-pitch-feats."""

    min_f0: float = option(50.0, "lowest pitch to search for", "HZ")
    max_f0: float = option(400.0, "highest pitch to search for", "HZ")
    soft_min_f0: float = option(10.0, "the higher it is, the more a low pitch costs", "HZ")
    penalty_factor: float = option(0.1, "cost of a change of pitch")
    delta_pitch: float = option(0.005, "relative step from one candidate pitch to the next")
    nccf_ballast: float = option(7000.0, "the higher it is, the less a quiet frame counts")
    nccf_ballast_online: bool = option(False, "compare a frame's energy with earlier audio only")
    resample_frequency: int = option(4000, "sample rate at which pitch is tracked", "HZ")
    lowpass_cutoff: float = option(1000.0, "highest frequency that the tracker hears", "HZ")
    lowpass_filter_width: int = option(1, "sharpness of that filter")
    upsample_filter_width: int = option(5, "width of the filter that interpolates the NCCF")
    pitch_frame_length: float | None = option(None, "if not --frame-length", "MS")
    pitch_snip_edges: bool | None = option(None, "if not as --snip-edges")
    pitch_preemphasis_coefficient: float = option(0.0, "pre-emphasis for the tracker")


@dataclass(frozen=True, kw_only=True)
class _Processing:
    """The options of process-kaldi-pitch-feats."""

    add_pov_feature: bool = option(True, "a column for the probability of voicing")
    add_normalized_log_pitch: bool = option(True, "a column of log pitch less its moving mean")
    add_delta_pitch: bool = option(True, "a column for the change of log pitch")
    add_raw_log_pitch: bool = option(False, "a column of log pitch")
    pov_scale: float = option(2.0, "multiplies the voicing column")
    pov_offset: float = option(0.0, "is then added to it")
    pitch_scale: float = option(2.0, "multiplies the normalised log pitch")
    delta_pitch_scale: float = option(10.0, "multiplies the change of log pitch")
    delta_pitch_noise_stddev: float = option(0.005, "noise in that change, unless --dither is 0")
    normalization_left_context: int = option(75, "earlier frames in the mean of log pitch")
    normalization_right_context: int = option(75, "later frames in that mean")
    pitch_delta_window: int = option(2, "frames on each side for the change of log pitch")
    pitch_delay: int = option(0, "frames by which the pitch columns are late")


@dataclass(frozen=True)
class Pitch(_Processing, _Tracking, Extractor):
    """One of Kaldi's front ends with pitch columns after its own, as in Pitch(Mfcc())."""

    is_light: ClassVar[bool] = True

    front_end: FrontEnd = field(default_factory=Mfcc)

    def __post_init__(self) -> None:
        if not isinstance(self.front_end, MelFrontEnd | Spectrogram):
            raise UsageError("--pitch goes with mfcc, fbank, plp or spectrogram features only")
        convert_fields(self)
        for name in ("frame_length", "snip_edges"):
            if getattr(self, _OUR_NAMES[name]) is None:
                object.__setattr__(self, _OUR_NAMES[name], getattr(self.front_end, name))
        for name, (least, most) in _RANGES.items():
            if not least <= (value := getattr(self, name)) <= most:
                raise UsageError(f"{flag(name)} takes {least} to {most}, not {spell(value)}")
        rate = self.resample_frequency
        for holds, advice in (
            (0 <= self.soft_min_f0 <= self.min_f0, "--soft-min-f0 must be from 0 to --min-f0"),
            (self.min_f0 < self.max_f0, "--min-f0 must be below --max-f0"),
            (
                200 <= 2 * self.lowpass_cutoff <= min(rate, self.sample_rate),
                "--lowpass-cutoff must be from 100 Hz to half of --resample-frequency and of "
                "--sample-frequency",
            ),
            (rate <= 48000, "--resample-frequency must be at most 48000"),
            (
                rate / self.max_f0 > self.upsample_filter_width / 2,
                "--max-f0 is too high; raise --resample-frequency or lower --upsample-filter-width",
            ),
            (
                self.window_samples >= 2 and self.shift_samples >= 1,
                "--resample-frequency is too low for frames so short or so close",
            ),
            (
                self._candidates <= _MAX_CANDIDATES,
                f"--delta-pitch gives over {_MAX_CANDIDATES} candidate pitches; raise it",
            ),
            (any(self.columns), f"--pitch needs one of {', '.join(map(flag, _COLUMNS))}"),
        ):
            if not holds:
                raise UsageError(advice)

    @property
    def columns(self) -> list[bool]:
        """Which of the four pitch columns are appended."""
        return [getattr(self, name) for name in _COLUMNS]

    @property
    def window_samples(self) -> int:
        """At the tracker's rate, as is `shift_samples`."""
        return int(self.resample_frequency * (self.pitch_frame_length or 0) / 1000)

    @property
    def shift_samples(self) -> int:
        return int(self.resample_frequency * self.front_end.frame_shift / 1000)

    @property
    def noise_stddev(self) -> float:
        return self.delta_pitch_noise_stddev if self.front_end.dither else 0.0

    @property
    def _candidates(self) -> float:
        return 1 + math.log(self.max_f0 / self.min_f0) / math.log1p(self.delta_pitch)

    @property
    def max_seconds(self) -> float:
        """The best path is known only at the end of the utterance."""
        fits = _MAX_BACKPOINTERS / self._candidates * self.shift_samples / self.resample_frequency
        return min(_MAX_SECONDS, math.ceil(fits))

    @property
    def kind(self) -> str:
        return self.front_end.kind

    @property
    def dim(self) -> int:
        return self.front_end.dim + sum(self.columns)

    @property
    def sample_rate(self) -> int:
        return self.front_end.sample_rate

    @property
    def frame_seconds(self) -> float:
        return self.front_end.frame_seconds

    @property
    def first_frame_seconds(self) -> float:
        return self.front_end.first_frame_seconds

    @property
    def removes_mean(self) -> bool:
        return self.front_end.removes_mean

    @property
    def compression_step(self) -> float | None:
        return self.front_end.compression_step

    @property
    def legend(self) -> Legend:
        return Legend(f"{self.front_end.legend.title} and pitch")

    def stages(self) -> list[Extractor]:
        return [*self.front_end.stages(), self]

    def identity(self) -> dict[str, Any]:
        options = {name: getattr(self, name) for name in declared(Pitch)}
        return self.front_end.identity() | {"pitch": True} | options

    def compute(self, samples: Any, key: str = "") -> Any:
        """Map 1-D int16 samples, or floats on that scale, to a (frames, dim) float32 array.

        `key` is the utterance's id, which seeds the dither and the noise in the change of pitch.
        """
        from asrbatch.features.pitch_columns import append_pitch

        return append_pitch(self, self.front_end.compute(samples, key), samples, key)

    def raw_stream(self, key: str) -> FrameStream:
        from asrbatch.features.pitch_columns import PitchStream

        return PitchStream(self, key)

    def kaldi_options(self) -> dict[str, Any] | None:
        return self.front_end.kaldi_options()

    def kaldi_confs(self) -> dict[str, dict[str, Any]]:
        ours = self.identity() | {"delta_pitch_noise_stddev": self.noise_stddev}
        defaults, theirs = Pitch().identity(), {new: old for old, new in _OUR_NAMES.items()}
        tracking, processing = (
            {theirs.get(n, n): ours[n] for n in declared(program) if ours[n] != defaults[n]}
            for program in (_Tracking, _Processing)
        )
        shared = {name: ours[name] for name in ("sample_frequency", "frame_shift")}
        return {"pitch": shared | tracking, "pitch_process": processing}


@dataclass(frozen=True, kw_only=True)
class PitchConf(_Processing, _Tracking):
    """What conf/pitch.conf and the conf file of process-kaldi-pitch-feats may hold."""

    kind: ClassVar[str] = "pitch"

    sample_frequency: float = option(16000.0, "")
    frame_shift: float = option(10.0, "")
    frame_length: float = option(25.0, "")
    snip_edges: bool = option(True, "")
    preemphasis_coefficient: float = option(0.0, "")
    delta_window: int = option(2, "")
    delay: int = option(0, "")
    frames_per_chunk: int = option(0, "")
    simulate_first_pass_online: bool = option(False, "")
    max_frames_latency: int = option(0, "")
    recompute_frame: int = option(500, "")
    srand: int = option(0, "")


def options_in_conf(confs: list[dict[str, str]], front_end: Extractor) -> dict[str, Any]:
    """The options that Kaldi's pitch programs would use, given the settings of their conf files."""
    settings: dict[str, Any] = {name: value for conf in confs for name, value in conf.items()}
    conf = PitchConf(**take(PitchConf, dict(settings)))
    convert_fields(conf)
    if conf.frames_per_chunk or conf.simulate_first_pass_online:
        raise UsageError(
            "pitch is tracked over whole utterances, not as in online decoding; remove "
            "--frames-per-chunk and --simulate-first-pass-online from the --pitch-config file"
        )
    for name in ("sample_frequency", "frame_shift"):
        value = getattr(conf, name)
        if name in settings and value != (ours := getattr(front_end, name, value)):
            raise UsageError(
                f"--pitch-config has {flag(name)}={spell(value)}, and the features have "
                f"{spell(ours)}; make them the same"
            )
    given = {name: getattr(conf, name) for name in declared(Pitch).keys() & settings.keys()}
    return {"pitch": True, **{new: getattr(conf, old) for old, new in _OUR_NAMES.items()}, **given}


def with_pitch(front_end: Any, values: dict[str, Any]) -> Extractor:
    """Wrap the front end if `values`, which are `pitch` and its options, ask for it."""
    options = take(Pitch, dict(values))
    if values.get("pitch"):
        return Pitch(front_end, **options)
    if options:
        raise UsageError(f"{flag(next(iter(options)))} is an option of pitch; add --pitch")
    return front_end
