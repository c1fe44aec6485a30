import os
import shlex
import shutil
import subprocess
import time

import pytest

from hidemk_cli import api
from tests.support import attempt, hidemk, inputs

HAS_SLURM = (
    bool(shutil.which("sbatch"))
    and subprocess.run(["timeout", "5", "scontrol", "ping"], capture_output=True).returncode == 0
)


def test_a_dry_run_prints_quoted_scripts_and_writes_nothing(cohort, tmp_path):
    out = tmp_path / "it's $(touch pwned) 100%"
    options = ["--slurm", "--dry-run", "--shards", 3, "--partition", "long", "--account", "lab", "--gpus", "h100:1"]
    prepare, shards, finish = hidemk("run", *inputs(cohort), "--out", out, *options).out.split("#!/bin/bash")[1:]
    assert "--prepare" in prepare and "#SBATCH --array=1-3" in shards and "#SBATCH --gres=gpu:h100:1" in finish
    for script in (prepare, shards, finish):
        assert f"--out={out}" in shlex.split(script.strip().splitlines()[-1])
        assert all(f"#SBATCH --{word}" in script for word in ("partition=long", "account=lab", "mem=", "time="))
    assert not list(tmp_path.iterdir())
    assert (
        "not a valid partition"
        in attempt("run", *inputs(cohort), "--out", out, *options, "--partition", "a\ntouch pwned").error
    )


def test_only_unfinished_shards_are_submitted(cohort, tmp_path):
    command = ["run", *inputs(cohort), "--out", tmp_path, "--no-report"]
    hidemk(*command, "--shard", "2/3")
    scripts = hidemk(*command, "--slurm", "--dry-run").out
    assert "--array=1,3\n" in scripts and "--prepare" not in scripts and '_ID/3"' in scripts
    hidemk(*command)
    assert hidemk(*command, "--slurm", "--dry-run").out == ""


def queue():
    listed = subprocess.run(["squeue", "-h", "-r", "-o", "%i %Z"], capture_output=True, text=True, check=True).stdout
    return [line.split(maxsplit=1) for line in listed.splitlines()]


@pytest.mark.skipif(not HAS_SLURM and "HIDEMK_REQUIRE_SLURM" not in os.environ, reason="no running SLURM")
def test_slurm_gives_the_local_result_after_a_task_is_cancelled(tmp_path):
    prefix = api.simulate(out=tmp_path / "my cohort", samples=800, variants=400, loci=4, heritability=0.5)
    command, out = ["run", *inputs(prefix), "--out"], tmp_path / "on slurm"

    def ours():
        return [job for job, folder in queue() if folder.startswith(str(out))]

    def wait():
        deadline = time.monotonic() + 300
        while ours():
            assert time.monotonic() < deadline
            time.sleep(0.5)

    assert hidemk(*command, out, "--slurm", "--shards", 3).err.count("submitted job") == 3
    subprocess.run(["scancel", next(job for job in ours() if job.endswith("_2"))], check=True)
    wait()
    assert not (out / "discoveries.tsv").exists() and api.info(out / "knockoffs")["state"].endswith("of 3: 2")
    assert hidemk(*command, out, "--slurm").err.count("submitted job") == 2
    wait()
    assert len(list((out / "slurm").glob("shards-*.log"))) == 3
    hidemk(*command, tmp_path / "local")
    for name in ("importance.tsv", "discoveries.tsv", "report.html"):
        assert (out / name).read_bytes() == (tmp_path / "local" / name).read_bytes()
