import os
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from hidemk_cli import locks
from hidemk_cli.artifacts import Kind, Workspace
from hidemk_cli.errors import ArtifactError


@pytest.fixture
def apart(monkeypatch):
    """Every claim seems to come from another node."""
    monkeypatch.setattr(locks, "_node", lambda: os.urandom(4).hex())
    monkeypatch.setattr(locks, "BEAT_SECONDS", 0.05)


def test_a_holder_on_another_node_keeps_out_all_but_its_fellows(tmp_path, apart):
    with locks.lock(tmp_path, "write", shared=True), locks.lock(tmp_path, "write", shared=True):
        with pytest.raises(locks.Held), locks.lock(tmp_path, "write"):
            pass
        with locks.lock(tmp_path, "other"):
            assert len(list(tmp_path.iterdir())) == 3
    assert not list(tmp_path.iterdir())


def test_a_holder_that_falls_silent_loses_the_folder_and_writes_no_more(tmp_path, apart, monkeypatch):
    kind = Kind("test", ("piece",))
    monkeypatch.setattr(locks, "BEAT_SECONDS", 1000)
    with Workspace(tmp_path, kind, {}, force=False) as paused:
        os.utime(next(tmp_path.glob(".lock-*")), (0, time.time() - 2 * locks.SILENT_SECONDS))
        with Workspace(tmp_path, kind, {}, force=False) as later:
            later.save_json("piece", "later")
        with pytest.raises(ArtifactError, match="took it over"):
            paused.save_json("piece", "paused")
    assert later.json("piece") == "later"


@pytest.mark.parametrize("nodes", ["one", "many"])
def test_turns_never_overlap(tmp_path, request, nodes):
    if nodes == "many":
        request.getfixturevalue("apart")
    inside = []

    def turn(number):
        with locks.lock(tmp_path, "turn", wait=True):
            inside.append(number)
            time.sleep(0.002)
            return inside.pop() == number and not inside

    with ThreadPoolExecutor(8) as pool:
        assert all(pool.map(turn, range(24)))
