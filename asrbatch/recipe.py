"""Everything that decides a run's results, as one frozen value."""

import dataclasses
import math
from dataclasses import dataclass, field
from typing import Any, Literal

from asrbatch.errors import UsageError
from asrbatch.features.custom import CustomExtractor
from asrbatch.features.extractor import Extractor
from asrbatch.features.imported import ImportedFeatures
from asrbatch.features.options import FRONT_ENDS, Mfcc
from asrbatch.features.pitch import Pitch, with_pitch
from asrbatch.options import convert_fields, flag, option, spell, take
from asrbatch.tokenizer.options import TokenizerOptions

# Raise it with any change that moves stored numbers by more than rounding. An update then computes
# the older parts again, so that no OUT mixes two versions. pipeline/outdated.py can spare some.
ARITHMETIC = 2

MAX_SPLICE = 100
MAX_SUBSAMPLE = 100
MAX_DELTA_ORDER = 8
MAX_DELTA_WINDOW = 50
MAX_SPLICED_DIM = 65536
SPEED_RANGE = (0.5, 2.0)

_STORED_KINDS: dict[str, Any] = FRONT_ENDS | {
    "imported": ImportedFeatures,
    "custom": CustomExtractor,
}
FRAME_OPTIONS = ("delta_order", "delta_window", "splice", "subsample", "compress")


@dataclass(frozen=True, kw_only=True)
class Recipe:
    front_end: Extractor = field(default_factory=Mfcc)
    like: bool = False  # the transform and the tokenizer are another run's
    tokenizer: TokenizerOptions | None = field(default_factory=TokenizerOptions)

    splice: tuple[int, ...] = option((5,), "frames of context on each side", "N|LEFT,RIGHT")
    subsample: int = option(1, "keep every Nth spliced frame")
    delta_order: int = option(0, "append deltas up to this order")
    delta_window: int = option(2, "frames on each side that a delta looks at")
    compress: bool = option(False, "store features rounded, within 1/64 in natural-log units")
    cmvn: Literal["global", "speaker", "utterance"] = option(
        "global", "also subtract each speaker's or utterance's mean, before deltas and splicing"
    )
    norm_vars: bool = option(False, "with --cmvn speaker or utterance, divide by the deviation too")
    speed: tuple[float, ...] = option((1.0,), "a copy at each speed, as in 0.9,1.0,1.1", "X,...")
    min_duration: float = option(0.0, "filter out shorter utterances", "SECONDS")
    max_duration: float | None = option(None, "filter out longer utterances", "SECONDS")

    def __post_init__(self) -> None:
        convert_fields(self)
        if len(self.splice) not in (1, 2) or not all(0 <= n <= MAX_SPLICE for n in self.splice):
            raise UsageError(f"--splice takes N or LEFT,RIGHT, each from 0 to {MAX_SPLICE}")
        object.__setattr__(self, "splice", (self.splice[0], self.splice[-1]))
        object.__setattr__(self, "speed", tuple(sorted(set(self.speed))))
        for name, values, low, high in (
            ("subsample", [self.subsample], 1, MAX_SUBSAMPLE),
            ("delta_order", [self.delta_order], 0, MAX_DELTA_ORDER),
            ("delta_window", [self.delta_window], 1, MAX_DELTA_WINDOW),
            ("speed", self.speed, *SPEED_RANGE),
        ):
            if not values or not all(low <= value <= high for value in values):
                raise UsageError(f"{flag(name)} takes {low} to {high}, not {spell(values)}")
        if self.norm_vars and self.cmvn == "global":
            raise UsageError(
                "the global transform scales variances already; drop --norm-vars, "
                "or give --cmvn speaker or --cmvn utterance"
            )
        if self.min_duration < 0:
            raise UsageError("--min-duration is in seconds, and cannot be negative")
        if self.max_duration is not None and self.max_duration < max(self.min_duration, 1e-9):
            raise UsageError("--max-duration must be above 0 and no less than --min-duration")
        if self.front_end.int16_step and (self.stores_spliced or self.delta_order):
            raise UsageError(
                f"{self.front_end.kind} takes no --splice, --subsample or --delta-order; "
                "drop them, and for fewer samples lower --sample-frequency"
            )
        if self.compress and not self.front_end.compression_step:
            raise UsageError(
                "--compress needs features on a known logarithmic scale, and these "
                f"{self.front_end.kind} features are not; drop it, or, if the extractor is your "
                "own, give it a compression_step"
            )
        if self.spliced_dim > MAX_SPLICED_DIM:
            raise UsageError(
                f"a spliced frame would have {self.spliced_dim:,} values, and the limit is "
                f"{MAX_SPLICED_DIM:,}; use a smaller --splice"
            )

    @property
    def dim(self) -> int:
        """Values in a stored frame, deltas included."""
        return self.front_end.dim * (self.delta_order + 1)

    @property
    def offsets(self) -> range:
        return range(-self.splice[0], self.splice[1] + 1)

    @property
    def spliced_dim(self) -> int:
        return self.dim * len(self.offsets)

    @property
    def stores_spliced(self) -> bool:
        return len(self.offsets) > 1 or self.subsample > 1

    @property
    def step(self) -> float | None:
        """Stored values are 16-bit multiples of this power of two, and within half of it."""
        if self.compress and (coarsest := self.front_end.compression_step):
            return 2.0 ** math.floor(math.log2(coarsest))
        return self.front_end.int16_step

    @property
    def frame_seconds(self) -> float:
        return self.front_end.frame_seconds

    def count_spliced(self, frames: Any) -> Any:
        """Spliced rows for a frame count, or an array of them."""
        if self.front_end.drops_incomplete_splice:
            frames = (frames - self.splice[1]) * (frames > self.splice[1])
        return (frames + self.subsample - 1) // self.subsample

    def filters_out(self, seconds: Any) -> Any:
        """Whether a duration, or each of an array, is outside the limits."""
        return (seconds < self.min_duration) | (seconds > (self.max_duration or float("inf")))

    def feature_options(self) -> dict[str, Any]:
        """The options that decide an utterance's numbers, by the names that users type."""
        frames = {name: getattr(self, name) for name in FRAME_OPTIONS}
        return {
            "features": self.front_end.kind,
            "pitch": False,
            **self.front_end.identity(),
            **frames,
        }

    def view_options(self) -> dict[str, Any]:
        """Those, and the options that views apply when reading, on which no part depends."""
        return self.feature_options() | {"cmvn": self.cmvn, "norm_vars": self.norm_vars}

    def differences(self, other: "Recipe", in_views: bool = False) -> list[str]:
        """How this recipe's features differ from `other`'s, as in '--dither=0 (not 1)'."""
        options = Recipe.view_options if in_views else Recipe.feature_options
        ours, theirs = options(self), options(other)
        if self.front_end.has_audio != other.front_end.has_audio:
            del ours["features"]  # until the corpus is read, imported features look like MFCC
        return [
            f"{flag(name)}={spell(value)} (not {spell(theirs[name])})"
            for name, value in ours.items()
            if theirs.get(name, value) != value
        ]

    def describe(self) -> str:
        """The features in a line, naming each option that is not at its default."""
        kind = self.front_end.kind
        usual = FRONT_ENDS.get(kind, Mfcc)()
        plain = Recipe(front_end=usual, **usual.run_defaults).view_options() | {"features": kind}
        plain = Pitch().identity() | plain
        changed = [
            f"{flag(name)}={spell(value)}"
            for name, value in self.view_options().items()
            if value != plain.get(name, value)
        ]
        spliced = f", spliced to {self.spliced_dim}" if self.stores_spliced else ""
        return f"{kind}, {self.dim} values a frame{spliced}" + (
            f" ({' '.join(changed)})" if changed else ""
        )

    def to_json(self) -> dict[str, Any]:
        values = {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}
        tokenizer = self.tokenizer and dataclasses.asdict(self.tokenizer)
        return values | {"front_end": self.front_end.to_json(), "tokenizer": tokenizer}

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> "Recipe":
        values, front_end = dict(stored), dict(stored["front_end"])
        if dim := values.pop("imported_dim", None):  # as format 1 said it
            kept = {name: front_end[name] for name in ("frame_shift", "subtract_mean")}
            front_end = {"features": "imported", "dim": dim, **kept}
        pitch = take(Pitch, front_end) | {"pitch": True} if front_end.pop("pitch", False) else {}
        own = _STORED_KINDS[front_end.pop("features")](**front_end)
        values["front_end"] = with_pitch(own, pitch)
        values["tokenizer"] = stored["tokenizer"] and TokenizerOptions(**stored["tokenizer"])
        return cls(**values)
