"""The Dask scheduler and the temporary directory of an out-of-core run."""

import os
import secrets
import tempfile
from collections.abc import Iterator, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import dask
from dask.system import CPU_COUNT
lazy from distributed import Client, KilledWorker

from covafc._utils.formatting import quote_value
from covafc._utils.messages import Message, Parameter

CONNECT_TIMEOUT_SECONDS = 10  # Applies to the scheduler, and again to its first worker.


@contextmanager
def use_scheduler(address: str | None, parent_directory: Path, input_paths: Sequence[Path]) -> Iterator[Path]:
    """Run Dask tasks on the cluster at `address`, or on local threads if it is None.

    Yields a temporary directory in `parent_directory`, which is deleted on exit.
    """
    try:
        temporary_directory = tempfile.TemporaryDirectory(
            prefix=".covafc-", dir=parent_directory.resolve(), ignore_cleanup_errors=True
        )
    except OSError as error:
        raise ValueError(
            Message(
                t"Cannot create a temporary directory in {quote_value(parent_directory)}: {error.strerror}. "
                t"Set {Parameter('scratch')}."
            )
        ) from error
    directory = Path(temporary_directory.name)
    with temporary_directory, _use_cluster(address, [directory, *input_paths]) if address else _use_local_threads():
        yield directory


def make_unique_path(directory: Path, suffix: str = "") -> Path:
    """Return a random path, so that a retried task never reuses the partial output of a failed worker."""
    return directory / (secrets.token_hex(8) + suffix)


@contextmanager
def _use_local_threads() -> Iterator[None]:
    # Shutting down a dedicated pool waits for its tasks, so none is still writing when the directory is deleted.
    with ThreadPoolExecutor(CPU_COUNT) as pool, dask.config.set(scheduler="threads", pool=pool):
        yield


@contextmanager
def _use_cluster(address: str, shared_paths: Sequence[Path]) -> Iterator[None]:
    try:
        client = Client(address, timeout=CONNECT_TIMEOUT_SECONDS)
    except (OSError, ValueError) as error:
        raise ValueError(
            Message(t"Cannot connect to a Dask scheduler at {quote_value(address)}. Check {Parameter('scheduler')}.")
        ) from error
    with client:
        _check_workers(client, address, shared_paths)
        try:
            yield
        except (KilledWorker, CancelledError) as error:
            raise ValueError(f"The computation on the cluster at {quote_value(address)} failed: {error}") from error


def _check_workers(client: Client, address: str, shared_paths: Sequence[Path]) -> None:
    """Raise a ValueError unless there is a worker, and every worker can import covafc and read `shared_paths`."""
    try:
        client.wait_for_workers(1, timeout=CONNECT_TIMEOUT_SECONDS)
    except TimeoutError as error:
        raise ValueError(f"The Dask scheduler at {quote_value(address)} has no workers.") from error
    for worker, result in client.run(_find_unreadable_path, shared_paths, on_error="return").items():
        if isinstance(result, Exception):
            raise ValueError(f"The worker {worker} cannot run covafc ({result}). Install it there.")
        if result:
            raise ValueError(
                Message(
                    t"The worker {worker} cannot read {result}. The input and {Parameter('scratch')} must be on a "
                    t"file system that the workers share with this machine."
                )
            )


def _find_unreadable_path(paths: Sequence[Path]) -> Path | None:
    return next((path for path in paths if not os.access(path, os.R_OK)), None)
