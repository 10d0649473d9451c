"""The corners of mel filters. Plain Python, since options check them as they are made."""

import math

_SLANEY_STEP = math.log(6.4) / 27


def to_mel(hertz: float) -> float:
    return 1127 * math.log1p(hertz / 700)


def to_hertz(mel: float) -> float:
    return 700 * math.expm1(mel / 1127)


def _to_slaney(hertz: float) -> float:
    """Slaney's mel scale is linear up to 1 kHz, and logarithmic above."""
    return hertz * 0.015 if hertz < 1000 else 15 + math.log(hertz / 1000) / _SLANEY_STEP


def _from_slaney(mel: float) -> float:
    return mel / 0.015 if mel < 15 else 1000 * math.exp((mel - 15) * _SLANEY_STEP)


def even_edges(low_hz: float, high_hz: float, filters: int, slaney: bool = False) -> list[float]:
    """In hertz. Filter j rises from edge j to edge j + 1, and falls from there to edge j + 2."""
    there, back = (_to_slaney, _from_slaney) if slaney else (to_mel, to_hertz)
    low, step = there(low_hz), (there(high_hz) - there(low_hz)) / (filters + 1)
    return [low_hz, *(back(low + step * j) for j in range(1, filters + 1)), high_hz]


def warp_edges(
    edges: list[float], warp: float, lower_knee: float, upper_knee: float
) -> list[float]:
    """VTLN: divide by `warp` between the knees, and go straight from each to its fixed end."""

    def move(hertz: float) -> float:
        if lower_knee <= hertz <= upper_knee:
            return hertz / warp
        end, knee = (edges[0], lower_knee) if hertz < lower_knee else (edges[-1], upper_knee)
        return end + (hertz - end) * (knee / warp - end) / (knee - end)

    return [move(edge) for edge in edges]


def has_empty_filter(edges: list[float], bin_hz: float) -> bool:
    """Whether some filter holds no FFT bin strictly between its ends."""
    pairs = zip(edges, edges[2:], strict=False)
    return any((left // bin_hz + 1) * bin_hz >= right for left, right in pairs)
