"""The tree reduction, for statistics and counts alike."""

from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

from asrbatch.execution.base import Graph, Workers

FAN_IN = 8


def _merge_arguments(merge: Callable, *values: Any) -> Any:
    return merge(list(values))


def _finish_leaf(finish: Callable, leaf: Callable) -> Any:
    return finish(leaf())


def tree_reduce(
    workers: Workers,
    leaf: Callable,
    items: Iterable[Any],
    merge: Callable,
    finish: Callable | None = None,
    fan_in: int = FAN_IN,
    names: tuple[str, str] = ("leaf", "merge"),
) -> Any:
    """finish(merge(...merge([leaf(item), ...])...)) on the workers, for one item or more.

    No task holds more than `fan_in` values, and the tree's shape depends only on the items.
    """
    graph: Graph = {(names[0], n): (partial(leaf, item),) for n, item in enumerate(items)}
    level = list(graph)
    while len(level) > 1:
        groups = [level[start : start + fan_in] for start in range(0, len(level), fan_in)]
        level = [(names[1], len(graph) + n) for n in range(len(groups))]
        for key, group in zip(level, groups, strict=True):
            graph[key] = (partial(_merge_arguments, merge), *group)
    (root,) = level
    if finish and len(graph) == 1:  # one task needs no scheduler, and sends its value nowhere
        graph[root] = (partial(_finish_leaf, finish, *graph[root]),)
    elif finish:
        last = (f"{names[1]}-finish", 0)
        graph[last], root = (finish, root), last
    return workers.compute(graph, root)
