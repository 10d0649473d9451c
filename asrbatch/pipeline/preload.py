"""Importing this loads what most partitions need, once for all the workers of a machine."""

import miniaudio  # noqa: F401
import numpy as np
import pyarrow.parquet  # noqa: F401
import zstandard  # noqa: F401

from asrbatch import cmvn
from asrbatch.features import stream  # noqa: F401
from asrbatch.pipeline import task  # noqa: F401

cmvn.accumulate(cmvn.empty(1), np.zeros((1, 1)))  # Numba loads a function at its first call
