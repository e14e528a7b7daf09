"""Measure time and memory."""

import multiprocessing
import os
import re
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import suppress
from pathlib import Path


def time_alternately(calls, budget_seconds=2.0, max_runs=7):
    """Run `calls` in round-robin order. Return each key's minimum time and last result.

    A call stops after `max_runs`, or once its total time reaches `budget_seconds`. It gets a
    second run unless the first exceeds twice `budget_seconds`.
    """
    durations, results = {key: [] for key in calls}, {}

    def needs_run(key):
        run_count = len(durations[key])
        limit = budget_seconds if run_count > 1 else 2 * budget_seconds
        return run_count == 0 or (run_count < max_runs and sum(durations[key]) < limit)

    while pending := [key for key in calls if needs_run(key)]:
        for key in pending:
            start = time.perf_counter()
            results[key] = calls[key]()
            durations[key].append(time.perf_counter() - start)
    return {key: (min(durations[key]), results[key]) for key in calls}


def time_call(call, budget_seconds=2.0):
    """Return the minimum time of `call` in seconds, and its result."""
    return time_alternately({"call": call}, budget_seconds)["call"]


def read_memory_megabytes(field="VmHWM"):
    """This process's peak resident memory, or with "VmRSS" its current one. Linux only."""
    status = Path("/proc/self/status")
    match = status.exists() and re.search(rf"{field}:\s+(\d+)", status.read_text())
    return int(match[1]) / 1024 if match else float("nan")


def measure_call(call):
    """The seconds of one call, and the process's peak memory in MB."""
    return time_call(call, 0)[0], read_memory_megabytes()


def reset_peak_memory():
    """Set the peak resident memory to the current value, where the system allows it."""
    with suppress(OSError):
        Path("/proc/self/clear_refs").write_text("5")


def run_in_subprocess(function, *args, **environment):
    """Call `function` in a new process, with `environment` added to its variables."""
    original_environment = dict(os.environ)
    os.environ.update(environment)
    try:
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            return pool.submit(function, *args).result()
    finally:
        os.environ.clear()
        os.environ.update(original_environment)
