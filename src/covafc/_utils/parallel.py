"""A thread pool that exists for one public call, which makes forked children and concurrent callers safe."""

import os
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache, cached_property
from itertools import batched

import joblib
import sklearn  # noqa: F401  # Loads the OpenMP runtime, whose thread limit is read below.
from threadpoolctl import ThreadpoolController

PENDING_ITEMS_PER_THREAD = 8  # Bounds the memory of results that have not been consumed yet.


@cache
def _inspect_host() -> tuple[ThreadpoolController, int]:
    """Return the OpenMP runtimes and the number of physical cores. Both lookups take milliseconds."""
    return ThreadpoolController().select(user_api="openmp"), joblib.cpu_count(only_physical_cores=True)


def get_thread_count() -> int:
    """Return the number of threads that `KMeans` would use, which obeys threadpoolctl and `OMP_NUM_THREADS`."""
    openmp, n_cores = _inspect_host()
    limit = min((runtime.num_threads for runtime in openmp.lib_controllers), default=n_cores)
    return limit if os.environ.get("OMP_NUM_THREADS") else min(limit, n_cores)


class _LazyPool:
    """Starts on first use, because a call on a few rows takes less time than starting a thread."""

    @cached_property
    def n_threads(self) -> int:
        return get_thread_count()

    @cached_property
    def executor(self) -> ThreadPoolExecutor:
        return ThreadPoolExecutor(self.n_threads - 1, thread_name_prefix="covafc")


_ACTIVE_POOL: ContextVar[_LazyPool | None] = ContextVar("active_pool", default=None)


@contextmanager
def use_thread_pool() -> Iterator[None]:
    """Let `map_parallel` use threads inside the block."""
    pool = _LazyPool()
    token = _ACTIVE_POOL.set(pool)
    try:
        yield
    finally:
        _ACTIVE_POOL.reset(token)
        if "executor" in vars(pool):
            pool.executor.shutdown(cancel_futures=True)


def map_parallel[Item, Result](function: Callable[[Item], Result], items: Sequence[Item]) -> Iterator[Result]:
    """Map on the active pool. Results keep the order of `items`, so sums do not depend on the thread count."""
    if len(items) == 1 or (pool := _ACTIVE_POOL.get()) is None or pool.n_threads == 1:
        yield from map(function, items)
        return
    for batch in batched(items, PENDING_ITEMS_PER_THREAD * pool.n_threads):
        yield from _map_batch(function, batch, pool)


def _map_batch[Item, Result](
    function: Callable[[Item], Result], items: Sequence[Item], pool: _LazyPool
) -> list[Result]:
    """Run `items` on the workers and on the calling thread.

    `Executor.map` would leave the caller idle until a worker wakes, which takes as long as a typical item.
    """
    queue = deque(enumerate(items))
    results: dict[int, Result] = {}
    errors: dict[int, Exception] = {}

    def drain_queue() -> None:
        while not errors:
            try:
                index, item = queue.popleft()
            except IndexError:
                return
            try:
                results[index] = function(item)
            except Exception as error:
                errors[index] = error

    futures = [pool.executor.submit(drain_queue) for _ in range(min(pool.n_threads, len(items)) - 1)]
    try:
        drain_queue()
    finally:
        queue.clear()  # After KeyboardInterrupt, the workers stop at their next item.
        wait([future for future in futures if not future.cancel()])
    if errors:
        raise errors[min(errors)]  # The error that a serial map would have raised.
    return [results[index] for index in range(len(items))]
