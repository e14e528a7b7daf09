"""Metrics: what each one requests from the planner, and how it computes an estimate from that."""
