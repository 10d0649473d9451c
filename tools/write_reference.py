"""Writes the API reference, from the docstrings, to build/reference."""

from pathlib import Path

import pdoc

import asrbatch

# The package imports its names on first use, and pdoc sees only those that it already holds.
vars(asrbatch).update({name: getattr(asrbatch, name) for name in asrbatch.__all__})
pdoc.render.configure(show_source=False)
pdoc.pdoc("asrbatch", output_directory=Path("build/reference"))
