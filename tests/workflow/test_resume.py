import os
import resource
import signal
import time

import numpy as np
import pytest

from hidemk_cli import api
from tests.support import Started, attempt, hidemk, inputs


@pytest.fixture(scope="module")
def job(tmp_path_factory):
    """A command with many pieces, the seconds it takes once it has begun to write, and its result."""
    folder = tmp_path_factory.mktemp("resume")
    prefix = api.simulate(
        out=folder / "c", samples=500, variants=240, loci=4, traits=2, missing_rate=0.03, causal=4, heritability=0.5
    )
    command = ["run", *inputs(prefix), "--pheno-name", "Y1,Y2", "--draws", 2, "--members", 5, "--no-report", "--out"]
    hidemk(*command, folder / "warm")
    started = begun(command, folder / "whole")
    began = time.monotonic()
    assert started.wait().code == 0
    return command, time.monotonic() - began, results(folder / "whole")


def begun(command, out):
    started = Started(*command, out)
    while not out.exists() and started.process.is_alive():
        time.sleep(0.005)
    return started


def results(out):
    files = {str(path.relative_to(out)): path for path in out.rglob("*") if path.is_file()}
    return {name: path.read_bytes() for name, path in files.items() if path.name != "hidemk.log"}


def test_a_run_killed_at_20_random_moments_resumes_to_the_same_files(job, tmp_path):
    command, seconds, expected = job
    rng, stopped = np.random.default_rng(0), 0
    for attempt_number in range(60):
        out, number = (
            tmp_path / str(attempt_number),
            (signal.SIGKILL, signal.SIGKILL, signal.SIGTERM, signal.SIGINT)[stopped % 4],
        )
        started = begun(command, out)
        started.process.join(rng.uniform(0, seconds))
        if started.process.is_alive():
            os.kill(started.process.pid, number)
        outcome = started.wait()
        if (out / "manifest.json").exists():
            seconds *= 0.9
            continue
        assert outcome.code in (-signal.SIGKILL, 128 + number) and "Traceback" not in outcome.err, outcome.err
        hidemk(*command, out)
        assert results(out) == expected
        if (stopped := stopped + 1) == 20:
            break
    assert stopped == 20


def test_a_run_that_cannot_write_says_so_and_resumes_without_redoing_its_work(job, tmp_path):
    command, _, expected = job
    for size in (5_000, 25_000, 45_000):
        assert "File too large" in attempt(*command, tmp_path, limits={resource.RLIMIT_FSIZE: size}).error
    kept = {path: path.stat().st_mtime_ns for path in tmp_path.rglob("*.np[yz]") if "scratch" not in path.parts}
    hidemk(*command, tmp_path)
    assert results(tmp_path) == expected
    assert len(kept) > 8 and all(path.stat().st_mtime_ns == modified for path, modified in kept.items())


@pytest.mark.parametrize(("made", "doing"), [("recipe.json", "writing"), ("fit", "reading")])
def test_a_folder_that_a_run_is_writing_or_reading_cannot_be_replaced(job, tmp_path, made, doing):
    (command, _, expected), out = job, tmp_path / "r"
    rival = [*command, out] if doing == "writing" else ["knockoffs", *command[1:3], "--out", out / "knockoffs"]
    first = begun(command, out)
    while not (out / made).exists():
        time.sleep(0.005)
    os.kill(first.process.pid, signal.SIGSTOP)
    second = attempt(*rival, "--seed", 2, "--force")
    os.kill(first.process.pid, signal.SIGCONT)
    assert first.wait().code == 0 and f"another run is {doing}" in second.error
    assert results(out) == expected
