"""The interface between a run and whatever turns samples into frames."""

from collections.abc import Callable, Iterable, Mapping
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Protocol

if TYPE_CHECKING:
    import numpy as np

# Maps any block of one utterance's frames to as many frames.
Normalizer = Callable[["np.ndarray"], "np.ndarray"]

# Steps for --compress. Bins of speech deviate by about 4 in natural logarithms.
LOG_STEP = 1 / 32
STANDARDIZED_STEP = LOG_STEP / 4


class FrameStream(Protocol):
    def feed(self, samples: "np.ndarray", last: bool) -> "np.ndarray":
        """The (frames, dim) float32 features that these samples complete."""


class Legend(NamedTuple):
    """How a picture labels and colours an extractor's frames."""

    title: str
    axis: str = "column"
    signed: bool = True
    column_height: float = 1.0  # in the axis's unit
    first_column: int = 0  # those before it hold something else, such as the energy


class Extractor:
    """Samples in, frames out. Give an instance of your subclass to `run` as `features`.

    A subclass sets `sample_rate`, `dim` and `frame_seconds`, and implements `compute`. The other
    methods are optional.
    """

    if TYPE_CHECKING:  # at run time, a subclass may make these fields, attributes or properties

        @property
        def sample_rate(self) -> int:
            """Audio is resampled to this rate."""

        @property
        def dim(self) -> int:
            """Values in a frame."""

        @property
        def frame_seconds(self) -> float:
            """The step from one frame to the next."""

        @property
        def kind(self) -> str:
            """The name that an OUT records. That of a user's extractor is its class's."""

    @property
    def max_seconds(self) -> float | None:
        """Longer utterances are skipped, since `compute` holds a whole one in memory."""
        return 600.0

    def identity(self) -> dict[str, Any]:
        """What decides the numbers, as JSON values. An OUT records it, and refuses a change.

        By default it is the public attributes, and a digest of the methods' code.
        """
        from asrbatch.features.identity import default_identity

        return default_identity(self)

    def setup(self) -> None:
        """Load what `compute` needs, such as a model. It is called once in each worker process."""

    def compute(self, samples: Any, key: str = "") -> Any:
        """Map one utterance's 1-D samples, on the int16 scale, to (frames, dim) features.

        `key` is the utterance's id. Raise `asrbatch.BadAudio` to skip the utterance.
        """
        raise NotImplementedError(f"{type(self).__name__} must implement compute")

    def normalizer(self, blocks: Iterable["np.ndarray"]) -> Normalizer | None:
        """The step over the whole utterance, such as subtracting its mean.

        It is shown all frames that the stream gave, in blocks, and returns what to do to each.
        """
        return None

    def raw_stream(self, key: str) -> FrameStream:
        """Takes an utterance in pieces. By default it gathers them, and then calls `compute`."""
        return _Gathering(self, key)

    # What storing and reading ask.

    # Options of a run that suit these frames, such as no splice. Those that a user gives win.
    run_defaults: ClassVar[Mapping[str, Any]] = {}

    @property
    def int16_step(self) -> float | None:
        """If every value is a 16-bit integer times this step, an OUT stores just the integers."""
        return None

    @property
    def compression_step(self) -> float | None:
        """How coarsely --compress may round: 1/32 for natural logarithms. None refuses it."""
        return None

    @property
    def drops_incomplete_splice(self) -> bool:
        """Whether a spliced row that reaches past the last frame is left out, not completed."""
        return False

    @property
    def padded_frames(self) -> int | None:
        """The one length that the model takes, if it takes no other. Padding is not stored."""
        return None

    def padding_value(self, frames: "np.ndarray") -> float:
        """What the model expects after these frames, which are all of one utterance's."""
        return 0.0

    # What pictures, reports and exports ask.

    @property
    def has_audio(self) -> bool:
        """False where the frames were read, not computed from samples."""
        return True

    @property
    def is_light(self) -> bool:
        """Whether it is so quick, and so safe in threads, that a small job needs no workers."""
        return False

    @property
    def removes_mean(self) -> bool:
        return False

    @property
    def first_frame_seconds(self) -> float:
        """The time at the middle of frame 0."""
        return self.frame_seconds / 2

    @property
    def legend(self) -> Legend:
        return Legend(self.kind)

    def stages(self) -> list["Extractor"]:
        """What a picture draws between the waveform and the splice, this extractor among them."""
        return [self]

    def kaldi_options(self) -> dict[str, Any] | None:
        """The options with which compute-KIND-feats gives these features, if it can."""
        return None

    def kaldi_confs(self) -> dict[str, dict[str, Any]]:
        """The options of any further Kaldi programs, by the names of their conf files."""
        return {}

    def to_json(self) -> dict[str, Any]:
        return {"features": self.kind, **self.identity()}


class _Gathering:
    def __init__(self, extractor: Extractor, key: str) -> None:
        self._extractor, self._key = extractor, key
        self._pieces: list[np.ndarray] = []

    def feed(self, samples: "np.ndarray", last: bool) -> "np.ndarray":
        import numpy as np

        self._pieces.append(samples)
        if not last:
            return np.empty((0, self._extractor.dim), np.float32)
        return self._extractor.compute(np.concatenate(self._pieces, dtype=np.float32), self._key)


def mean_subtraction(blocks: Iterable["np.ndarray"], dim: int) -> Normalizer:
    from asrbatch import cmvn

    stats = cmvn.empty(dim)
    for block in blocks:
        cmvn.accumulate(stats, block)
    return lambda frames: cmvn.apply(frames, stats)
