"""Components to the bytes that Kaldi writes for them."""

import struct
from collections.abc import Iterable

from asrbatch.kaldi_io import BINARY, numbers_text
from asrbatch.nnet.components import Component, Splice


def as_text(components: Iterable[Component]) -> bytes:
    lines = ["<Nnet> "]
    for component in components:
        lines.append(f"<{type(component).__name__}> {component.output_dim} {component.input_dim} ")
        if isinstance(component, Splice):
            lines.append(f"[ {numbers_text(component.offsets)}]")
        else:
            values = numbers_text(component.values.tolist())
            lines.append(f"<LearnRateCoef> {component.learn_rate_coef:.7g}  [ {values}]")
        lines.append("<!EndOfComponent> ")
    return "\n".join([*lines, "</Nnet> \n"]).encode()


def as_binary(components: Iterable[Component]) -> bytes:
    items = [BINARY, b"<Nnet> "]
    for component in components:
        items.append(f"<{type(component).__name__}> ".encode())
        items.append(struct.pack("<bibi", 4, component.output_dim, 4, component.input_dim))
        if isinstance(component, Splice):
            count = len(component.offsets)
            items.append(struct.pack(f"<bi{count}i", 4, count, *component.offsets))
        else:
            items.append(b"<LearnRateCoef> " + struct.pack("<bf", 4, component.learn_rate_coef))
            items.append(b"FV " + struct.pack("<bi", 4, len(component.values)))
            items.append(component.values.tobytes())
        items.append(b"<!EndOfComponent> ")
    return b"".join([*items, b"</Nnet> "])
