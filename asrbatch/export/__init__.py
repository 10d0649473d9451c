"""Other toolkits' files, made from a finished OUT."""

import sys
from types import ModuleType
from typing import Any


class _Callable(ModuleType):
    """Importing this package makes it `asrbatch.export`, so it stands in for the function."""

    def __call__(self, *arguments: Any, **options: Any) -> Any:
        from asrbatch.export.api import export

        return export(*arguments, **options)


sys.modules[__name__].__class__ = _Callable
