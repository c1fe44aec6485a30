"""Messages, progress bars, threads, devices and seeds."""

import logging
import os
import zlib
from collections import deque
from collections.abc import Callable, Hashable, Iterable, Iterator
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar
from threading import Event
from typing import TYPE_CHECKING, Any, cast

if TYPE_CHECKING:
    import numpy as np

CACHE_BYTES = 256 << 20

log = logging.getLogger("hidemk")
_abandoned = ContextVar[tuple[Event, ...]]("abandoned", default=())  # of the pools that this thread works for


def progress[Item](items: Iterable[Item], label: str, total: int | None = None) -> Iterable[Item]:
    """The same items, with a bar on stderr when that is a terminal and messages are on."""
    from tqdm import tqdm

    shown = any(handler.level <= logging.INFO and handler.name == "stderr" for handler in log.handlers)
    return tqdm(items, desc=label, total=total, leave=False, delay=0.5, disable=None if shown else True)


@contextmanager
def quietly() -> Iterator[None]:
    """No messages, for work that repeats a step many times."""
    before, log.disabled = log.disabled, True
    try:
        yield
    finally:
        log.disabled = before


def thread_count(requested: int | None) -> int:
    """The request or, without one, the CPUs that the affinity mask and SLURM allow."""
    if requested:
        return requested
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return max(1, min(allowed, int(os.environ.get("SLURM_CPUS_PER_TASK") or allowed)))


def in_parallel[Item, Result](work: Callable[[Item], Result], items: Iterable[Item], threads: int) -> Iterator[Result]:
    """Results in order. Few items are in flight at once, so memory is bounded and Ctrl-C is prompt."""
    if threads == 1:
        for item in items:
            stop_if_abandoned()
            yield work(item)
        return
    abandoned = (Event(), *_abandoned.get())
    pool = ThreadPoolExecutor(threads, initializer=lambda: _abandoned.set(abandoned))
    pending: deque[Future[Result]] = deque()
    try:
        for item in items:
            stop_if_abandoned()
            pending.append(pool.submit(work, item))
            if len(pending) > 2 * threads:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        abandoned[0].set()
        pool.shutdown(cancel_futures=True)


def stop_if_abandoned() -> None:
    """Long work in a pool calls this now and then, so that an error elsewhere or Ctrl-C need not wait for it."""
    if any(event.is_set() for event in _abandoned.get()):
        raise CancelledError


class Cache:
    """Keeps the first things that it is asked for, up to a size. Work that goes round the genome would gain nothing
    from keeping the latest."""

    def __init__(self, room: int = CACHE_BYTES) -> None:
        self._room, self._kept = room, dict[Hashable, Any]()

    def __contains__(self, key: Hashable) -> bool:
        return key in self._kept

    def has_room(self, size: int) -> bool:
        return size <= self._room

    def get[Result](self, key: Hashable, make: Callable[[], Result]) -> Result:
        """What `make` gives has `nbytes`."""
        if (found := self._kept.get(key)) is None:
            found = cast(Any, make())
            if self.has_room(found.nbytes):
                self._kept[key], self._room = found, self._room - found.nbytes
        return found


def random_stream(seed: int, purpose: str, *indices: int) -> np.random.Generator:
    """A generator of its own for each piece of work, so that results do not depend on order or threads."""
    import numpy as np

    return np.random.default_rng([seed, zlib.crc32(purpose.encode()), len(indices), *indices])
