"""The part of Kaldi's nnet1 that feature transforms use: Splice, AddShift and Rescale."""

from asrbatch.nnet.components import AddShift, Rescale, Splice
from asrbatch.nnet.network import Nnet, feature_transform, from_cmvn

__all__ = ["AddShift", "Nnet", "Rescale", "Splice", "feature_transform", "from_cmvn"]
