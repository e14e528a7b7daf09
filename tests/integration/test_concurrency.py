"""Eight lazy queries at once equal the eager results, and do not deadlock."""

import json
import os
import subprocess
import sys

import pytest

from tests.support.concurrent_queries import COLLECTORS, QUERY_NAMES
from tests.support.paths import PROJECT_DIRECTORY

TIMEOUT_SECONDS = 90


def run_python(*arguments, timeout):
    """Return the subprocess's stdout, or kill it and fail after `timeout` seconds."""
    try:
        process = subprocess.run(
            [sys.executable, "-W", "error", *arguments],
            cwd=PROJECT_DIRECTORY,
            # With fewer threads than queries, a query that blocks a pool thread deadlocks.
            env=os.environ | {"POLARS_MAX_THREADS": "2"},
            capture_output=True,
            text=True,
            timeout=timeout,
        )
    except subprocess.TimeoutExpired as error:
        last_lines = (error.stdout or b"").decode().splitlines()[-1:]
        pytest.fail(f"Timeout after {timeout} s. Last completed comparison: {last_lines}")
    assert process.returncode == 0, process.stderr
    return process.stdout


@pytest.fixture(scope="module")
def comparison_errors():
    """The traceback of each comparison, or None if it passed, by query name and mode."""
    output = run_python("-m", "tests.support.concurrent_queries", timeout=TIMEOUT_SECONDS)
    return {(name, mode): error for name, mode, error in map(json.loads, output.splitlines())}


@pytest.mark.parametrize("mode", COLLECTORS)
@pytest.mark.parametrize("name", QUERY_NAMES)
def test_concurrent_queries_equal_eager_results(comparison_errors, name, mode):
    error = comparison_errors[name, mode]
    assert error is None, error


def test_a_deadlock_fails_at_the_timeout():
    deadlock = "import threading; lock = threading.Lock(); lock.acquire(); lock.acquire()"
    with pytest.raises(pytest.fail.Exception, match="Timeout"):
        run_python("-c", deadlock, timeout=0.3)
