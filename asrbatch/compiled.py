"""The one way in which asrbatch compiles a function, tuned for a quick start on every worker."""

import contextlib
import hashlib
import inspect
import sys
from collections.abc import Callable
from functools import cache, partial
from typing import Any

import numba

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
    # Without a writable folder, or with a Numba that lacks the cache's private names, each process
    # compiles anew. Numba's public cache is no fallback: it would miss edits to inlined files.
    with contextlib.suppress(RuntimeError, ImportError, AttributeError, TypeError):
        dispatcher._cache = _cache_class()(function)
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


@cache
def _cache_class() -> type:
    """A disk cache that loads faster than Numba's. Any error in it only costs a compilation."""
    from numba.core.caching import FunctionCache, IndexDataCacheFile
    from numba.core.runtime import rtsys

    class DiskCache(FunctionCache):
        def load_overload(self, signature: Any, context: Any) -> Any:
            with contextlib.suppress(Exception):  # A damaged file is a miss, and is written again.
                # Numba would first load its whole compiler, and SciPy. A hit needs only this.
                rtsys.initialize(context)
                self._choose_file(signature, context.codegen())
                return self._load_overload(signature, context)

        def save_overload(self, signature: Any, result: Any) -> None:
            with contextlib.suppress(Exception):  # A full disk, for one.
                self._choose_file(signature, result.codegen)
                self._cache_file.flush()
                super().save_overload(signature, result)

        def _choose_file(self, signature: Any, codegen: Any) -> None:
            """Use one index for each CPU, signature and source, since a shared one has races."""
            sources = _digest_sources(self._py_func.__module__)
            key = hashlib.sha256(repr((signature, codegen.magic_tuple(), sources)).encode())
            base = f"{self._impl.filename_base}.{key.hexdigest()[:16]}"
            self._cache_file = IndexDataCacheFile(self._cache_path, base, sources)

    return DiskCache


@cache
def _digest_sources(module_name: str) -> str:
    """Hash a module and those of our package that it imports. Numba checks only the first."""
    names, package = [module_name], module_name.partition(".")[0]
    digest = hashlib.sha256()
    for name in names:
        module = sys.modules[name]
        with open(inspect.getfile(module), "rb") as source:
            digest.update(source.read())
        imported = {
            value.__name__ if inspect.ismodule(value) else str(getattr(value, "__module__", ""))
            for value in list(vars(module).values())
        }
        names += sorted(new for new in imported - set(names) if new.startswith(package + "."))
    return digest.hexdigest()
