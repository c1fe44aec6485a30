"""Locks that hold across the nodes of a cluster, where `flock` may be local to a node or absent.

A process puts a file of its own in the folder, and then looks for rivals' files. It touches its file every few seconds.
A rival's file is void if its process has ended or, on another node, once it has gone untouched for a while.
"""

import os
import random
import secrets
import socket
import time
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from threading import Event, Thread

BEAT_SECONDS, SILENT_SECONDS = 5.0, 90.0
_TRIES = 5  # two that start together may both step back


class Held(Exception):
    """Another process holds the lock."""


def _node() -> str:
    """The same for processes that can see each other in /proc."""
    try:
        place = socket.gethostname(), Path("/proc/self/ns/pid").readlink(), os.getuid()
    except OSError:
        return secrets.token_hex(4)
    return f"{zlib.crc32(repr(place).encode()):08x}"


def _start_time(pid: int | str) -> str | None:
    """Of a live process. It tells that process from a later one with the same number."""
    try:
        state, *rest = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    except OSError:
        return None
    return None if state == "Z" else rest[18]


def _is_alive(rival: Path, own: Path) -> bool:
    """On another node, that shows only by waiting. Times are the file system's, as the nodes' clocks may differ."""
    node, pid, started = rival.name.split("-")[3:6]
    if node == _node():
        return _start_time(pid) == started
    with suppress(FileNotFoundError):
        touched = rival.stat().st_mtime
        while own.stat().st_mtime - touched < SILENT_SECONDS:
            time.sleep(BEAT_SECONDS / 10)
            own.touch()
            if rival.stat().st_mtime != touched:
                return True
    return False


def _contested(own: Path) -> bool:
    name, mode = own.name.split("-")[1:3]
    for rival in set(own.parent.glob(f".lock-{name}-*-*-*-*-*")) - {own}:
        _, _, its_mode, node, *_ = rival.name.split("-")
        conflicts = "alone" in (mode, its_mode)
        if conflicts or node == _node():
            if not _is_alive(rival, own):
                rival.unlink(missing_ok=True)
            elif conflicts:
                return True
    return False


@contextmanager
def lock(folder: Path, name: str, *, shared: bool = False, wait: bool = False) -> Iterator[Path]:
    """Gives the process's file, which is gone if the lock has been lost."""
    holder = f"{_node()}-{os.getpid()}-{_start_time(os.getpid())}-{secrets.token_hex(4)}"
    own, ended = folder / f".lock-{name}-{'shared' if shared else 'alone'}-{holder}", Event()

    def beat() -> None:
        while not ended.wait(BEAT_SECONDS):
            with suppress(OSError):
                os.utime(own)

    try:
        tries = 0
        while own.touch(0o600) or _contested(own):  # type: ignore[func-returns-value]
            own.unlink()
            if (tries := tries + 1) == _TRIES and not wait:
                raise Held
            time.sleep(random.SystemRandom().uniform(0, min(0.03 * tries, BEAT_SECONDS)))
        Thread(target=beat, daemon=True).start()
        yield own
    finally:
        ended.set()
        with suppress(OSError):
            own.unlink()
