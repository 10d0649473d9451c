"""Parses nnet1 files and prototypes. It accepts all that Kaldi does, and looser spacing."""

import re
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import numpy as np

from asrbatch.kaldi_io import BINARY, MAX_COLUMNS, FormatError
from asrbatch.nnet.components import AddShift, Component, Elementwise, Rescale, Splice, check_dim

T = TypeVar("T")

MAX_COMPONENTS = 100
_ELEMENTWISE: dict[str, type[Elementwise]] = {"<addshift>": AddShift, "<rescale>": Rescale}
_COMPONENTS = {"<splice>", *_ELEMENTWISE}
_FRAMING = {"<nnet>", "</nnet>", "<nnetproto>", "</nnetproto>", "<!endofcomponent>"}
_WORD = re.compile(r"#[^\r\n]*|(<[^\s<>]*>|[\[\]]|[^\s,\[\]<#]+|<)")
_BINARY_WORD = re.compile(rb"<[!-~]{1,64} ")
_MATRIX = re.compile(rb"\0B[FDC]M|\s*\[")
_TABLE = re.compile(rb"[^\s<#]+ (\0B| ?\[|[^\n<]*:\d)")
_EXAMPLE = "<Splice> <InputDim> 13 <OutputDim> 143 <BuildVector> -5:5 </BuildVector>"


class _TextReader:
    """The items of a text file, which need no white space around tags and brackets."""

    def __init__(self, data: bytes) -> None:
        text = data.decode("utf-8-sig", "replace").replace("\N{MINUS SIGN}", "-")
        self._words = (match[1] for match in _WORD.finditer(text) if match[1])
        self._next = next(self._words, "")

    def peek(self) -> str:
        return self._next

    def word(self) -> str:
        word, self._next = self._next, next(self._words, "")
        return word

    def number(self, kind: Callable[[str], T]) -> T:
        return _convert(self.word(), kind)

    def until(self, end: str) -> list[str]:
        words: list[str] = []
        while (word := self.word()).lower() != end.lower():
            if not word or word.startswith("<") or len(words) > MAX_COLUMNS:
                raise _unexpected(word, end)
            words.append(word)
        return words

    def vector(self, kind: type) -> Any:
        if (word := self.word()) != "[":
            raise _unexpected(word, "[")
        return [_convert(word, kind) for word in self.until("]")]


class _BinaryReader:
    def __init__(self, data: bytes) -> None:
        self._data, self._position = data, len(BINARY)

    def _take(self, size: int) -> bytes:
        if not 0 <= size <= len(self._data) - self._position:
            raise FormatError("it ends inside a component")
        self._position += size
        return self._data[self._position - size : self._position]

    def peek(self) -> str:
        match = _BINARY_WORD.match(self._data, self._position)
        rest = self._data[self._position : self._position + 2]
        return match[0][:-1].decode() if match else rest.strip().decode("latin-1")

    def word(self) -> str:
        word = self.peek()
        self._position += len(word) + 1
        return word

    def number(self, kind: type) -> Any:
        size = self._take(1)[0]
        if size not in (4, 8):
            raise FormatError("a number in it is damaged")
        return np.frombuffer(self._take(size), f"<{'i' if kind is int else 'f'}{size}").item()

    def vector(self, kind: type) -> Any:
        code = "<i4" if kind is int else {b"FV ": "<f4", b"DV ": "<f8"}.get(self._take(3))
        if code is None:
            raise FormatError("a vector in it is damaged")
        return np.frombuffer(self._take(self.number(int) * int(code[-1])), code)


def _unexpected(word: str, wanted: str) -> FormatError:
    return FormatError(f"expected {wanted} but found {repr(word[:40]) if word else 'the end'}")


def _convert(word: str, kind: Callable[[str], T]) -> T:
    try:
        return kind(word)
    except ValueError:
        raise _unexpected(word, "a whole number" if kind is int else "a number") from None


def _component_names(source: _TextReader | _BinaryReader, example: str) -> Iterator[str]:
    """Each component's name, in lower case. The caller reads its contents before the next."""
    count = 0
    while word := source.word():
        name = word.lower()
        if name in _FRAMING:
            continue
        if name in _COMPONENTS:
            if (count := count + 1) > MAX_COMPONENTS:
                raise FormatError(f"it has more than {MAX_COMPONENTS} components")
            yield name
        elif re.fullmatch(r"<\w+>", word):
            raise FormatError(
                f"{word} is not supported, only <Splice>, <AddShift> and <Rescale>; "
                "use Kaldi's own programs for other components"
            )
        else:
            raise _unexpected(word, f"an nnet1 component such as {example}")


def _check_dims(component: Component, input_dim: int, output_dim: int) -> Component:
    if (component.input_dim, component.output_dim) == (input_dim, output_dim):
        return component
    if isinstance(component, Splice):
        actual = f"{len(component.offsets)} offsets give {component.output_dim}"
    else:
        actual = f"it has {component.input_dim} values, one for each column in and out"
    raise FormatError(
        f"<{type(component).__name__}> is declared with {input_dim} columns in and "
        f"{output_dim} out, but {actual}"
    )


def read_components(data: bytes) -> Iterator[Component]:
    if _MATRIX.match(data):
        raise FormatError(
            "it is a matrix, not an nnet1 transform; if it holds statistics, make one with: "
            "asrbatch nnet from-cmvn STATS NNET"
        )
    if _TABLE.match(data):
        raise FormatError("it is an ark or an scp, not a transform such as final.feature_transform")
    source = _BinaryReader(data) if data.startswith(BINARY) else _TextReader(data)
    for name in _component_names(source, "<Splice>"):
        if source.peek().lower() in ("<inputdim>", "<outputdim>"):
            raise FormatError("it is a prototype; first run: asrbatch nnet init PROTO NNET")
        output_dim, input_dim = check_dim(source.number(int)), check_dim(source.number(int))
        if name == "<splice>":
            yield _check_dims(Splice(input_dim, source.vector(int)), input_dim, output_dim)
            continue
        learn_rate_coef = 1.0
        if source.peek().lower() == "<learnratecoef>":
            source.word()
            learn_rate_coef = source.number(float)
        component = _ELEMENTWISE[name](source.vector(float), learn_rate_coef)
        yield _check_dims(component, input_dim, output_dim)


def read_proto(data: bytes) -> Iterator[Component]:
    source = _TextReader(data)
    for name in _component_names(source, _EXAMPLE):
        settings = _proto_settings(source, name)
        if "<inputdim>" not in settings or "<outputdim>" not in settings:
            raise FormatError(f"each component needs <InputDim> and <OutputDim>, as in {_EXAMPLE}")
        input_dim, output_dim = settings["<inputdim>"], settings["<outputdim>"]
        component: Component
        if name == "<splice>":
            component = Splice(input_dim, settings.get("offsets", ()))
        else:
            values = np.full(input_dim, settings.get("<initparam>", 0.0))
            component = _ELEMENTWISE[name](values, settings.get("<learnratecoef>", 1.0))
        yield _check_dims(component, input_dim, output_dim)


def _proto_settings(source: _TextReader, component: str) -> dict[str, Any]:
    """The tagged values that follow a component's name. Any other tag ends them."""
    settings: dict[str, Any] = {}
    splices = component == "<splice>"
    while True:
        tag = source.peek().lower()
        if tag in ("<inputdim>", "<outputdim>"):
            source.word()
            settings[tag] = check_dim(source.number(int))
        elif tag in ("<initparam>", "<learnratecoef>") and not splices:
            source.word()
            settings[tag] = source.number(float)
        elif tag == "<readvector>" and splices:
            source.word()
            settings["offsets"] = source.vector(int)
        elif tag == "<buildvector>" and splices:
            source.word()
            settings["offsets"] = _build_vector(source.until("</BuildVector>"))
        elif tag and tag not in _COMPONENTS | _FRAMING and len(settings) < 2:
            raise _unexpected(source.peek(), "<InputDim> or <OutputDim>")
        else:
            return settings


def _build_vector(words: list[str]) -> list[int]:
    offsets: list[int] = []
    for item in re.sub(" ?: ?", ":", " ".join(words)).split():
        first, *rest = (_convert(word, int) for word in item.split(":"))
        step, last = rest[0] if len(rest) == 2 else 1, rest[-1] if rest else first
        if len(rest) > 2 or step < 1 or last < first:
            raise FormatError(f"<BuildVector> takes a, a:b or a:step:b, ascending, not {item!r}")
        if len(offsets) + (last - first) // step > MAX_COLUMNS:
            raise FormatError(f"<BuildVector> gives more than {MAX_COLUMNS:,} offsets")
        offsets += range(first, last + 1, step)
    return offsets
