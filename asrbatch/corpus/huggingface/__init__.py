"""Hugging Face datasets: Parquet and Arrow shards, their splits, and tables in memory."""

# A repository that is cloned without Git LFS has small text files in place of its shards.
LFS_POINTER, LFS_CAUSE = b"version https://git-lfs", "a Git LFS pointer; run `git lfs pull`"
