"""Corpora in tars and zips: shards of samples, and downloads that hold a folder."""
