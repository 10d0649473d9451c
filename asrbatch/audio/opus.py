"""The time stamps of Ogg Opus pages, worked out from their packets.

Encoders that copy an input's clock write stamps that are a little off. Players do not mind, but
libsndfile gives up at the first that is too early.
"""

MAGIC = b"OpusHead"
_HEADER_PACKETS = 2
# Samples at 48 kHz in a frame, by a packet's top five bits (RFC 6716, section 3.1).
_FRAME_SAMPLES = (480, 960, 1920, 2880) * 3 + (480, 960) * 2 + (120, 240, 480, 960) * 4


class Clock:
    """Follows the pages of one stream."""

    def __init__(self) -> None:
        self._packets = 0
        self._unfinished: int | None = None  # samples in a packet that goes on in the next page
        self._true_stamp = self._written_stamp = 0

    def stamp(self, lacing: memoryview, body: memoryview, written: int, is_last: bool) -> int:
        """The stamp that the next page should have."""
        samples, offset, packet = 0, 0, self._unfinished
        for size in lacing:
            if packet is None:
                is_audio = size and self._packets >= _HEADER_PACKETS
                packet = _packet_samples(body, offset, size) if is_audio else 0
                self._packets += 1
            if size < 255:
                samples, packet = samples + packet, None
            offset += size
        self._unfinished = packet
        if not samples:
            return written
        if is_last:  # its stamp says how much is padding
            samples = min(samples, max(0, written - self._written_stamp))
        self._written_stamp = written
        self._true_stamp += samples
        return self._true_stamp


def _packet_samples(body: memoryview, offset: int, size: int) -> int:
    code = body[offset] & 3
    frames = body[offset + 1] & 63 if code == 3 and size > 1 else (1, 2, 2, 0)[code]
    return frames * _FRAME_SAMPLES[body[offset] >> 3]
