import hashlib
import os
import re
import shlex
import shutil
import subprocess
import sys
import time
from pathlib import Path

import pytest

from hidemk_cli import api
from hidemk_cli.artifacts import KNOWN_DIGESTS, file_digest, file_state
from hidemk_cli.errors import LimitError
from hidemk_cli.workflow import slurm
from tests.support import attempt, hidemk, inputs

HAS_SLURM = (
    bool(shutil.which("sbatch"))
    and subprocess.run(["timeout", "5", "scontrol", "ping"], capture_output=True).returncode == 0
)


def scripts_of(*arguments):
    return hidemk(*arguments, "--slurm", "--dry-run").out.split("#!/bin/bash")[1:]


def test_a_dry_run_prints_quoted_scripts_and_writes_nothing(cohort, tmp_path):
    out = tmp_path / "it's $(touch pwned) 100%"
    command = ["run", *inputs(cohort), "--out", out, "--shards", 3, "--partition", "long", "--account", "lab"]
    prepare, shards, train, finish = scripts = scripts_of(*command, "--gpus", "h100:1", "--draws", 4)
    assert "--prepare" in prepare and "#SBATCH --array=1-3" in shards and "#SBATCH --array=1-4" in train
    assert ["#SBATCH --gres=gpu:h100:1" in script for script in scripts] == [False, False, True, True]
    assert "--array" not in finish
    for script in scripts:
        assert f"--out={out}" in shlex.split(script.strip().splitlines()[-1])
        words = ("partition=long", "account=lab", "mem=", "time=", "open-mode=append")
        assert all(f"#SBATCH --{word}" in script for word in words)
    assert not list(tmp_path.iterdir())
    assert "not a valid partition" in attempt(*command, "--slurm", "--dry-run", "--partition", "a\ntouch pwned").error


@pytest.mark.parametrize("option", ["--device=cuda", "--gpu-partition=gpu"])
def test_work_for_a_gpu_asks_for_one_with_memory_for_cuda(cohort, tmp_path, option):
    plain, gpu = (scripts_of("run", *inputs(cohort), "--out", tmp_path, *more)[2] for more in ([], [option]))
    without, beside = (int(re.search(r"--mem=(\d+)M", script)[1]) for script in (plain, gpu))
    assert "--gres=gpu:1" in gpu and "--gres" not in plain and beside > without + 3000


def test_disk_is_estimated_before_anything_is_submitted(cohort, tmp_path, monkeypatch):
    options = {"bfile": cohort, "pheno": f"{cohort}.pheno", "draws": 2, "hierarchy": False, "report": False}
    monkeypatch.setattr(slurm, "_check_disk", lambda _, needed: options.update(needed=needed))
    api.run(out=tmp_path / "r", slurm=True, dry_run=True, **options)
    monkeypatch.undo()
    needed = options.pop("needed")
    api.run(out=tmp_path / "r", threads=1, **options)
    assert 0.7 < needed / sum(path.stat().st_size for path in tmp_path.rglob("*")) < 1.3
    monkeypatch.setattr("shutil.disk_usage", lambda _: type("Usage", (), {"free": 1000}))
    with pytest.raises(LimitError, match="more disk"):
        api.run(out=tmp_path / "s", slurm=True, dry_run=True, **options)


def test_jobs_trust_the_digest_of_a_file_only_while_it_is_unchanged(tmp_path, monkeypatch):
    (path := tmp_path / "calls").write_text("one")
    monkeypatch.setenv(KNOWN_DIGESTS, f"{file_state(path)}:told")
    assert file_digest(path) == "told"
    path.write_text("other")
    assert file_digest(path) == hashlib.sha256(b"other").hexdigest()


def test_only_unfinished_shards_are_submitted(cohort, tmp_path):
    command = ["run", *inputs(cohort), "--out", tmp_path, "--no-report", "--draws", 3, "--no-hierarchy"]
    hidemk(*command, "--shard", "2/3")
    shards, _, _ = scripts_of(*command)
    assert "--array=1,3\n" in shards and '_ID/3"' in shards and f"{file_digest(Path(f'{cohort}.bed'))}" in shards
    assert "shard 1/3, 3/3 is missing" in attempt(*command, "--train-shard", "1/3").error
    for option, shard in (("--shard", "1/3"), ("--shard", "3/3"), ("--train-shard", "1/3")):
        hidemk(*command, option, shard)
    train, _ = scripts_of(*command)
    assert "--array=2,3\n" in train and "--train-shard" in train
    hidemk(*command)
    assert scripts_of(*command) == []


def queue():
    listed = subprocess.run(["squeue", "-h", "-r", "-o", "%i %Z"], capture_output=True, text=True, check=True).stdout
    return [line.split(maxsplit=1) for line in listed.splitlines()]


@pytest.mark.skipif(not HAS_SLURM and "HIDEMK_REQUIRE_SLURM" not in os.environ, reason="no running SLURM")
def test_slurm_gives_the_local_result_after_a_task_is_cancelled(tmp_path):
    prefix = api.simulate(out=tmp_path / "my cohort", samples=800, variants=400, loci=4, heritability=0.5)
    command, out = ["run", *inputs(prefix), "--draws", 2, "--out"], tmp_path / "on slurm"

    def ours():
        return [job for job, folder in queue() if folder.startswith(str(out))]

    def wait():
        deadline = time.monotonic() + 300
        while ours():
            assert time.monotonic() < deadline
            time.sleep(0.5)

    def submit(*options):
        """From inside a tiny job, with a profile that sets other defaults."""
        inherited = {"SLURM_MEM_PER_CPU": "10", "SQUEUE_PARTITION": "absent", "SBATCH_PARTITION": "absent"}
        inherited |= {"SBATCH_JOB_NAME": "mine", "SBATCH_OUTPUT": "/dev/null", "SBATCH_MEM_PER_NODE": "20"}
        words = [
            sys.executable,
            "-m",
            "hidemk_cli",
            *command,
            out,
            "--slurm",
            "--partition=tests",
            "--threads=1",
            *options,
        ]
        done = subprocess.run([*map(str, words)], env=os.environ | inherited, capture_output=True, text=True)
        return re.findall(r"submitted job \d+: (\w+)", done.stderr) or done.stderr

    assert submit("--shards", 3) == ["prepare", "shards", "train", "finish"]
    subprocess.run(["scancel", next(job for job in ours() if job.endswith("_2"))], check=True)
    wait()
    assert not (out / "discoveries.tsv").exists() and api.info(out / "knockoffs")["state"].endswith("of 3: 2")
    assert submit() == ["shards", "train", "finish"]
    wait()
    assert len(list((out / "slurm").glob("shards-*.log"))) == 3
    assert [log.read_text().count("is trained") for log in (out / "slurm").glob("train-*.log")] == [1, 1]
    hidemk(*command, tmp_path / "local")
    for name in ("importance.tsv", "discoveries.tsv", "report.html"):
        assert (out / name).read_bytes() == (tmp_path / "local" / name).read_bytes()
