"""Print results as Markdown tables."""

import os
import platform
from importlib.metadata import version


def describe_machine():
    versions = ", ".join(f"{name} {version(name)}" for name in ("polars", "duckdb", "numpy"))
    return f"{os.cpu_count()} cores, Python {platform.python_version()}, {versions}"


def print_row(*cells):
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def print_header(*cells):
    print_row(*cells)
    print("|" + "---|" * len(cells), flush=True)


def format_milliseconds(seconds):
    return f"{seconds * 1e3:,.{int(seconds < 0.02)}f}"
