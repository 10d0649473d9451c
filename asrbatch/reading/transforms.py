"""Applies the user's functions to each example, with random numbers seeded by epoch and id."""

import dataclasses
import inspect
import multiprocessing
from collections.abc import Callable, Sequence
from hashlib import blake2b
from multiprocessing.context import get_spawning_popen
from typing import Any

import numpy as np

from asrbatch.errors import UsageError
from asrbatch.reading.arguments import require_count
from asrbatch.reading.augment import SpecAugment
from asrbatch.reading.draws import Position

Functions = Callable[..., Any] | Sequence[Callable[..., Any]]


class SharedEpoch:
    """A number that a loader's workers see change, also if they outlive the epoch."""

    def __init__(self, value: int = 0) -> None:
        self.cell = multiprocessing.RawValue("q", value)

    def __reduce__(self) -> tuple[Any, ...]:
        # Memory can be shared only with a process that is being started.
        return SharedEpoch, (self.cell.value,), vars(self) if get_spawning_popen() else None


class Transforms:
    def __init__(self, functions: Functions, seed: int, bins: int) -> None:
        self._seed, self.epoch = require_count("seed", seed, 0), SharedEpoch()
        self._steps: list[tuple[Callable[..., Any], bool]] = []
        for function in functions if isinstance(functions, list | tuple) else [functions]:
            if isinstance(function, type) or not callable(function):
                raise UsageError(
                    "transform takes a function of an example, such as SpecAugment(), "
                    f"or a list of them, not {function!r}"
                )
            if isinstance(function, SpecAugment) and function.bins is None:
                function = dataclasses.replace(function, bins=bins)
            self._steps.append((function, _takes_random(function)))
        self._is_random = any(takes for _, takes in self._steps)

    def __call__(self, example: Any, position: int, spoken: int | None) -> Any:
        """`spoken` is how many frames come before the padding, in a padded view."""
        random = self._generator(example.id, position) if self._is_random else None
        for function, takes_random in self._steps:
            keywords: dict[str, Any] = {"random": random} if takes_random else {}
            if isinstance(function, SpecAugment):
                keywords["frames"] = spoken
            example = function(example, **keywords)
            if example is None or isinstance(example, np.ndarray):
                raise UsageError(
                    f"{function!r} must return the example, as in example._replace(features=...)"
                )
        return example

    def _generator(self, id: str, position: int) -> np.random.Generator:
        draw = position.draw if isinstance(position, Position) else (0, self.epoch.cell.value, 0)
        digest = blake2b(f"{self._seed} {draw} {id}".encode(), digest_size=16).digest()
        return np.random.Generator(np.random.PCG64(np.frombuffer(digest, "<u4")))


def _takes_random(function: Callable[..., Any]) -> bool:
    return "random" in inspect.signature(function).parameters
