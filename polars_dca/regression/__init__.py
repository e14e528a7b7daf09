"""Regressions of the outcome on a score, fitted to aggregates."""
