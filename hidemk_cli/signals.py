"""Signals that wait for a moment when an exception is safe.

numba calls Python code as it compiles, loads, enters and leaves a kernel, where an exception can crash it. One that is
raised in a finaliser is lost.
"""

import signal
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from threading import current_thread, main_thread
from traceback import walk_stack
from types import FrameType

type Handler = Callable[[int, FrameType | None], object]
_UNSAFE_PACKAGES = ("numba", "llvmlite", "ctypes", "weakref")


def _is_unsafe(frame: FrameType) -> bool:
    return frame.f_globals.get("__name__", "").split(".")[0] in _UNSAFE_PACKAGES or frame.f_code.co_name == "__del__"


def deferred(handler: Handler) -> Handler:
    def patient(number: int, frame: FrameType | None) -> None:
        inside = [each for each, _ in walk_stack(frame) if _is_unsafe(each)]
        if not inside or not (caller := inside[-1].f_back):
            handler(number, frame)
            return
        tracer = sys.gettrace()

        def at_next_line(*_: object) -> None:
            caller.f_trace = None
            sys.settrace(tracer)
            handler(number, caller)

        caller.f_trace = at_next_line
        sys.settrace(lambda *_: None)

    return patient


@contextmanager
def interruptible() -> Iterator[None]:
    """Makes the caller's own handling of Ctrl-C safe for a while."""
    if current_thread() is not main_thread() or not callable(handler := signal.getsignal(signal.SIGINT)):
        yield
        return
    signal.signal(signal.SIGINT, deferred(handler))
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, handler)
