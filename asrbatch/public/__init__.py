"""The options as Python callers meet them: in signatures, in `help` and in errors."""
