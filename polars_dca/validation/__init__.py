"""Resolve and check the user's columns and arguments. Nothing here reads data."""
