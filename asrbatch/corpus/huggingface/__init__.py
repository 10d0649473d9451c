"""Hugging Face datasets: Parquet and Arrow shards, their splits, and tables in memory."""
