"""A finished OUT as its users see it: lazy views, subsets and batches."""
