"""Estimates, standard errors and confidence intervals from aggregates. Nothing here reads rows."""
