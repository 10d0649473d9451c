"""Tokenizer training on the workers, from a run's transcripts or from text files."""
