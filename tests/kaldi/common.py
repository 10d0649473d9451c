import re

import kaldiio
import numpy as np

from asrbatch.cli import main

_NUMBER = re.compile(r"-?\d+\.\d+(?:e[-+]\d+)?")


def load_ark(path):
    """An archive that a test wrote, through a reader that is not ours."""
    with open(path, "rb") as file:
        return dict(kaldiio.load_ark(file))


def assert_same_table(ours, theirs, atol=0.0, rtol=0.0):
    assert sorted(ours) == sorted(theirs) and len(theirs)
    for key, matrix in theirs.items():
        assert ours[key].shape == matrix.shape, key
        np.testing.assert_allclose(ours[key], matrix, rtol=rtol, atol=atol, err_msg=key)


def assert_same_info(ours, theirs):
    """Kaldi takes the moments in float32, so their last digits can differ."""
    assert _NUMBER.sub("X", ours) == _NUMBER.sub("X", theirs)
    numbers = [[float(number) for number in _NUMBER.findall(text)] for text in (ours, theirs)]
    np.testing.assert_allclose(*numbers, rtol=1e-4, atol=1e-5)


def command(*arguments):
    """The command line in this process, which is quicker. Returns the exit status."""
    return main([str(argument) for argument in arguments])
