"""The front ends: MFCC, log-mel filterbanks and spectrograms, as Kaldi computes them."""
