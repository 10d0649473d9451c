"""Reads the members of tars, gzipped tars and zips where they lie. A fault raises BadAudio."""
