import logging
import shutil
import subprocess

import polars as pl
import pytest

from hidemk_cli.runtime import log


@pytest.fixture
def write(tmp_path):
    """Writes text or bytes, as they are, and gives the path."""

    def write(content, name="table.txt"):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return tmp_path / name

    return write


@pytest.fixture
def samples():
    return pl.DataFrame({"FID": ["f", "f", "g", "g"], "IID": ["a", "b", "c", "d"]})


@pytest.fixture
def messages(caplog, monkeypatch):
    """The log, whatever an earlier test's command did to its handlers."""
    monkeypatch.setattr(log, "handlers", [])
    monkeypatch.setattr(log, "propagate", True)
    caplog.set_level(logging.INFO, log.name)
    return caplog


@pytest.fixture
def tool(tmp_path):
    """Runs another program in the test's folder, or skips the test where it is not installed."""

    def tool(name, *arguments):
        if not shutil.which(name):
            pytest.skip(f"{name} is not installed")
        modest = ["--threads", "1", "--memory", "1024"] if name == "plink2" else []
        command = [name, *modest, *map(str, arguments)]
        return subprocess.run(command, cwd=tmp_path, check=True, capture_output=True, text=True).stdout

    return tool
