import signal
import subprocess
import sys

import pytest

from hidemk_cli import api
from hidemk_cli.signals import deferred

IN_A_KERNEL = """
import signal, sys
import numba, numpy as np
from hidemk_cli.signals import interruptible

@numba.njit(nogil=True)
def kernel(rng, steps):
    values = rng.random(2)
    for _ in range(steps):
        values[0] = np.cos(values[0])
    return -1, (values, values), [(values, values)]

kernel(rng := np.random.default_rng(0), 1)
signal.signal(signal.SIGINT, signal.default_int_handler)
signal.signal(signal.SIGALRM, lambda *_: signal.raise_signal(signal.SIGINT))
for _ in range(20):
    try:
        with interruptible():
            signal.setitimer(signal.ITIMER_REAL, 0.005)
            while True:
                kernel(rng, int(sys.argv[1]))
    except KeyboardInterrupt:
        print(signal.getsignal(signal.SIGINT) is signal.default_int_handler)
"""


@pytest.mark.parametrize("steps", [1, 1_000_000], ids=["entering", "leaving"])
def test_a_signal_waits_while_numba_enters_or_leaves_a_kernel(steps):
    command = [sys.executable, "-c", IN_A_KERNEL, str(steps)]
    outcome = subprocess.run(command, capture_output=True, text=True, check=False, timeout=120)
    assert (outcome.returncode, outcome.stdout) == (0, "True\n" * 20), outcome.stderr


def test_the_api_leaves_the_handler_as_it_was(tmp_path):
    before = signal.getsignal(signal.SIGINT)
    with pytest.raises(Exception, match="absent"):
        api.knockoffs(bfile=tmp_path / "absent", out=tmp_path / "k")
    assert signal.getsignal(signal.SIGINT) is before


def test_a_signal_in_a_finaliser_is_not_lost():
    class Finalised:
        def __del__(self):
            signal.raise_signal(signal.SIGINT)

    before = signal.signal(signal.SIGINT, deferred(signal.default_int_handler))
    try:
        with pytest.raises(KeyboardInterrupt):
            Finalised()
            pytest.fail("the signal was lost")
    finally:
        signal.signal(signal.SIGINT, before)


SWALLOWING = """
import signal, sys
from hidemk_cli import api
from hidemk_cli.commands.main import main

def info(path):
    try:
        signal.raise_signal(signal.SIGTERM)
    except SystemExit:
        raise TypeError from None

api.info, sys.argv = info, ["hidemk", "info", "anything"]
main()
"""


def test_a_signal_that_a_library_turns_into_an_error_ends_as_any_other():
    outcome = subprocess.run([sys.executable, "-c", SWALLOWING], capture_output=True, text=True, check=False)
    assert (outcome.returncode, outcome.stderr) == (143, "error: terminated; the same command goes on from here\n")
