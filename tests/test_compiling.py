import os
import platform
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import hidemk_cli

USE = """import numpy as np
from hidemk_cli.cohort import packing
from hidemk_cli.inputs import vcf_kernel
print(packing.unpack(np.ones((2, 1), np.uint64))[0], sum(packing._unpack_rows.stats.cache_hits.values()))"""


@pytest.fixture
def installed(tmp_path):
    shutil.copytree(
        Path(hidemk_cli.__file__).parent, tmp_path / "hidemk_cli", ignore=shutil.ignore_patterns("__pycache__")
    )
    return tmp_path


def used(folder, **variables):
    """A kernel's result, and whether it came from the cache."""
    variables = {name: value for name, value in os.environ.items() if "NUMBA" not in name} | variables
    return subprocess.check_output([sys.executable, "-c", USE], cwd=folder, env=variables, text=True).split()


@pytest.mark.skipif(platform.machine() != "x86_64", reason="names two types of x86 CPU")
def test_each_type_of_cpu_has_a_cache_of_its_own(installed):
    old, older = ({"NUMBA_CPU_NAME": name, "NUMBA_CPU_FEATURES": ""} for name in ("nehalem", "core2"))
    assert [used(installed, **cpu) for cpu in (old, older, old)] == [["3", "0"], ["3", "0"], ["3", "1"]]
    indices = list(installed.rglob("*_unpack_rows*.nbi"))
    assert len(indices) == 2 and all(len(list(index.parent.glob("*_unpack_rows*.nbc"))) == 1 for index in indices)


def test_a_change_to_an_inlined_file_is_compiled(installed):
    assert used(installed) == ["3", "0"]
    source = installed / "hidemk_cli/simd.py"
    source.write_text(source.read_text().replace("enumerate(arguments[2:], 1)", "enumerate(arguments[2:], 4)"))
    assert used(installed) == ["5", "0"]


def test_with_nowhere_to_write_kernels_are_compiled_each_time(installed):
    for folder in [path for path in installed.rglob("*") if path.is_dir()]:
        (folder / "__pycache__").touch()
    assert used(installed, HOME=os.devnull, XDG_CACHE_HOME=os.devnull) == ["3", "0"]
    assert not list(installed.rglob("*.nbi"))
