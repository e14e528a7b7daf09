"""Apply a function to batches on several threads. NumPy releases the GIL while it computes."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack
from itertools import chain, islice

import numpy as np
import polars as pl

# Large enough to amortize the calls into NumPy, and small enough to stay in the processor's cache.
BATCH_SIZE = 2**18
_MAX_WORKERS = 8
_QUEUED_BATCHES_PER_WORKER = 2
_ALLOCATOR_THRESHOLD_BYTES = 2**24


def get_worker_count() -> int:
    return min(pl.thread_pool_size(), _MAX_WORKERS)


def map_parallel[T, R](function: Callable[[int, T], R], items: Iterable[T]) -> Iterator[R]:
    """Yield `function(position, item)` in order, consuming `items` lazily.

    Positions that are equal modulo the worker count run in order on one thread. State that is
    keyed by that remainder therefore needs no lock, and its sums are reproducible.
    """

    def call_function(position: int, item: T) -> R:
        with np.errstate(all="ignore"):
            return function(position, item)

    remaining = enumerate(items)
    head = list(islice(remaining, 2))
    if len(head) < 2:
        yield from (call_function(*arguments) for arguments in head)
        return
    _raise_allocator_threshold()
    with ExitStack() as stack:
        workers = [stack.enter_context(ThreadPoolExecutor(1)) for _ in range(get_worker_count())]
        pending: deque[Future[R]] = deque()
        for position, item in chain(head, remaining):
            pending.append(workers[position % len(workers)].submit(call_function, position, item))
            if len(pending) > _QUEUED_BATCHES_PER_WORKER * len(workers):
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()


def _raise_allocator_threshold() -> None:
    """Make glibc reuse the batches' temporary arrays, and not return each to the kernel.

    It keeps free memory up to twice the largest mapped block that it has freed: see
    M_MMAP_THRESHOLD in mallopt(3). This block is never written, so it takes no physical memory.
    """
    np.empty(_ALLOCATOR_THRESHOLD_BYTES, dtype=np.uint8)


def run_parallel[T](function: Callable[[int, T], object], items: Iterable[T]) -> None:
    deque(map_parallel(function, items), maxlen=0)
