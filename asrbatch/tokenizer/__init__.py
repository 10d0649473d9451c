"""Learns vocabularies from counts, and writes them as tokenizers and SentencePiece read them."""
