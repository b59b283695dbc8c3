"""Threads whose number never changes a result.

Work is cut into pieces that depend on the data alone, the pieces' results are combined in order, and BLAS runs on
one thread. Only the outermost `map_threads` spreads out, so nested calls do not oversubscribe the machine.
"""

import itertools
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor, wait
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from functools import cache
from importlib import import_module
from threading import Event, Lock, Thread
from time import monotonic
from typing import Any, TypeVar

from threadpoolctl import ThreadpoolController

from naep_pipeline._core.errors import InputError

WORKER_PATIENCE = 20.0  # seconds that a cluster may be without workers, as while it starts or replaces one

_Piece = TypeVar("_Piece")
_Result = TypeVar("_Result")

_threads: ContextVar[int | None] = ContextVar("threads", default=None)
_client: ContextVar[Any] = ContextVar("client", default=None)


def thread_count() -> int:
    """The threads that the calling code may use: every core that the process may run on, unless `threads` says less."""
    return _threads.get() or (len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1)


@contextmanager
def threads(count: int | None = None) -> Iterator[None]:
    """Limit the threads that stages use, in a `with` block or as a decorator. BLAS gets one.

    Parameters
    ----------
    count : int, optional
        By default, as many as before.
    """
    token = _threads.set(count or _threads.get())
    try:
        with _serial_blas:
            yield
    finally:
        _threads.reset(token)


def map_threads(function: Callable[[_Piece], _Result], pieces: Iterable[_Piece]) -> list[_Result]:
    """Apply `function` to every piece and return the results in order."""
    pieces = list(pieces)
    count = thread_count()
    if count == 1 or len(pieces) <= 1:
        return [function(piece) for piece in pieces]
    futures = [_pool(count, os.getpid()).submit(function, piece) for piece in pieces]
    try:
        return [future.result() for future in futures]
    finally:  # after a failure, no piece may go on writing to what the caller is about to clear away
        wait([future for future in futures if not future.cancel()])


def map_tasks(
    function: Callable[[_Piece], _Result],
    makers: Sequence[Callable[[], _Piece]],
    progress: Callable[[int, int], None] | None = None,
) -> list[_Result]:
    """`map_threads` for large, independent jobs, which go to the cluster if there is one.

    A job's input is made only when its turn comes. `progress` hears how many are done, and of how many.
    """
    finished = itertools.count(1)

    def task(make: Callable[[], _Piece]) -> _Result:
        # The input travels inside the task, so the scheduler can run it again if its worker is lost.
        result = client.submit(_on_one_thread, function, make(), pure=False).result() if client else function(make())
        if progress:
            progress(next(finished), len(makers))
        return result

    client = _client.get()
    if client is None:
        return map_threads(task, makers)
    with ThreadPoolExecutor(2 * max(sum(client.nthreads().values()), 1)) as waiting:
        return list(waiting.map(task, makers))


@contextmanager
def cluster(address: str | None) -> Iterator[None]:
    """Send `map_tasks`' jobs to the Dask scheduler at this address; None keeps them here."""
    if address is None:
        yield
        return
    try:
        client = import_module("distributed").Client(address, timeout=15)
    except ImportError:
        raise InputError('A scheduler address needs Dask. Install the package with its extra "[cluster]".') from None
    except (OSError, ValueError) as error:
        raise InputError(f"No Dask scheduler answers at {address} ({error}). Start it, or check the address.") from None
    finished, deserted = Event(), Event()
    watcher = Thread(target=_watch_workers, args=(client, finished, deserted), daemon=True)
    token = _client.set(client)
    try:
        if not _has_workers(client, finished):
            raise _no_workers(address)
        watcher.start()
        yield
    except Exception:
        if deserted.is_set():
            raise _no_workers(address) from None
        raise
    finally:
        finished.set()
        _client.reset(token)
        client.close()


def _watch_workers(client: Any, finished: Event, deserted: Event) -> None:
    """Close the client once all workers are gone, which ends the jobs that would wait for ever."""
    while not finished.wait(1):
        if not _has_workers(client, finished) and not finished.is_set():
            deserted.set()
            client.close()
            return


def _has_workers(client: Any, finished: Event) -> bool:
    """Whether a worker is there, or joins in good time."""
    deadline = monotonic() + WORKER_PATIENCE
    with suppress(OSError, RuntimeError, CancelledError):  # the scheduler is gone, or the client was closed
        while not client.nthreads():
            if monotonic() > deadline or finished.wait(0.2):
                return False
        return True
    return False


def _no_workers(address: str) -> InputError:
    return InputError(
        f"The Dask scheduler at {address} has had no workers for {WORKER_PATIENCE:g} seconds. Start some with "
        f"`dask worker {address}`, or leave out the scheduler to run here."
    )


def _on_one_thread(function: Callable[[_Piece], _Result], piece: _Piece) -> _Result:
    with threads(1):
        return function(piece)


def chunks(length: int, size: int) -> list[slice]:
    """Cut `range(length)` into near-equal slices of at most `size`."""
    count = max(1, -(-length // size))
    return [slice(length * i // count, length * (i + 1) // count) for i in range(count)]


@cache
def _pool(count: int, process: int) -> ThreadPoolExecutor:
    """Keyed by process, because a fork inherits the pool but not its threads."""
    return ThreadPoolExecutor(count, initializer=_threads.set, initargs=(1,))


class _SerialBlas:
    """The BLAS limit is process-wide, so the first thread in sets it and the last one out restores it."""

    def __init__(self) -> None:
        self._lock = Lock()
        self._users = 0

    def __enter__(self) -> None:
        with self._lock:
            if not self._users:
                self._limit = _blas().limit(limits=1, user_api="blas")
            self._users += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._users -= 1
            if not self._users:
                self._limit.restore_original_limits()


@cache
def _blas() -> ThreadpoolController:
    import_module("scipy.linalg")  # scipy brings a BLAS of its own, which must be loaded to be found
    return ThreadpoolController()


_serial_blas = _SerialBlas()
