"""Fit a map from scores to risks, store it, and apply it in Polars or in SQL."""
