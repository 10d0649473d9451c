"""The front ends: Kaldi's features, the log-mel spectra of today's models, and plain samples."""
