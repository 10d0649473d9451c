"""Turns a finished OUT into pictures: one utterance, a page on the corpus, a notebook view."""
