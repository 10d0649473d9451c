"""The one way in which asrbatch compiles a function, tuned for a quick start on every worker."""

import contextlib
import hashlib
import inspect
import sys
from collections.abc import Callable
from functools import cache, partial
from typing import Any

import numba
from numba.core.caching import FunctionCache, IndexDataCacheFile
from numba.core.runtime import rtsys

from asrbatch.errors import AsrbatchError


def compiled(function: Callable | None = None, /, signature: Any = None, **options: Any) -> Any:
    """Numba's `njit`, without the GIL and cached on disk. Use bare or with `njit`'s options.

    It compiles at the first call, or at once and only once if given its `signature`.
    Division by zero is not checked, as in NumPy.
    """
    if function is None:
        return partial(compiled, signature=signature, **options)
    if numba.config.DISABLE_JIT:  # type: ignore[attr-defined]
        raise AsrbatchError("asrbatch needs Numba's compiler; unset NUMBA_DISABLE_JIT")
    defaults: dict[str, Any] = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True}
    dispatcher = numba.njit(**defaults | options)(function)
    with contextlib.suppress(RuntimeError):  # No folder is writable: compile in each process.
        dispatcher._cache = _QuickCache(function)
    if signature:
        dispatcher.compile(signature)
        dispatcher.disable_compile()
    return dispatcher


def helper(function: Callable | None = None, /, **options: Any) -> Any:
    """For a function that only compiled code calls: quicker to compile, cached with its caller."""
    if function is None:
        return partial(helper, **options)
    defaults: dict[str, Any] = {
        "error_model": "numpy",
        "no_cpython_wrapper": True,
        "no_cfunc_wrapper": True,
    }
    return numba.njit(**defaults | options)(function)


class _QuickCache(FunctionCache):
    def load_overload(self, signature: Any, context: Any) -> Any:
        # Numba would first load its whole compiler, and SciPy with it. A hit needs only this.
        rtsys.initialize(context)
        self._choose_file(signature, context.codegen())
        with contextlib.suppress(Exception):  # A damaged file is a miss, and is written again.
            return self._load_overload(signature, context)

    def save_overload(self, signature: Any, result: Any) -> None:
        self._choose_file(signature, result.codegen)
        with contextlib.suppress(OSError):  # A full disk only costs the next start some time.
            self._cache_file.flush()
            super().save_overload(signature, result)

    def _choose_file(self, signature: Any, codegen: Any) -> None:
        """Files for each CPU, signature and source: Numba's shared index races on a shared disk."""
        stamp = _digest_sources(self._py_func.__module__)
        name = hashlib.sha256(repr((signature, codegen.magic_tuple(), stamp)).encode()).hexdigest()
        base = f"{self._impl.filename_base}.{name[:16]}"
        self._cache_file = IndexDataCacheFile(self._cache_path, base, stamp)


@cache
def _digest_sources(module_name: str) -> str:
    """Numba watches only the function's own file. This adds the files that it takes code from."""
    names, package = [module_name], module_name.partition(".")[0]
    digest = hashlib.sha256()
    for name in names:
        module = sys.modules[name]
        with open(inspect.getfile(module), "rb") as source:
            digest.update(source.read())
        homes = {
            value.__name__ if inspect.ismodule(value) else str(getattr(value, "__module__", ""))
            for value in list(vars(module).values())
        }
        names += sorted(home for home in homes - set(names) if home.startswith(package + "."))
    return digest.hexdigest()
