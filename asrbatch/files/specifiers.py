"""Files named as Kaldi's programs take them, such as `scp,p:feats.scp`."""

import re

_FLAG = "(?:ark|scp|[bt]|n?[fops]|n?cs|bg)"
_SPECIFIER = re.compile(rf"({_FLAG}(?:,{_FLAG})*):(?!//)(.*)", re.DOTALL)


def split_specifier(specifier: str) -> tuple[list[str], str]:
    """The flags and the name. A bare name has no flags."""
    match = _SPECIFIER.fullmatch(specifier)
    return (match[1].split(","), match[2]) if match else ([], specifier)
