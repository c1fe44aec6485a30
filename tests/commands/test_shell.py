import os
import re
import resource
import subprocess
import sys
from dataclasses import fields
from functools import partial
from pathlib import Path

import pytest
import torch

import hidemk_cli
from hidemk_cli import api, config, limits, runtime
from hidemk_cli.commands.main import COMMANDS
from hidemk_cli.errors import HidemkError, LimitError
from tests import support
from tests.support import attempt, inputs

COMMAND = [sys.executable, "-m", "hidemk_cli"]


def shell(*arguments, **options):
    return subprocess.run([*COMMAND, *map(str, arguments)], capture_output=True, text=True, **options)


@pytest.fixture(scope="module")
def scores(cohort, knockoffs):
    fit = api.train(
        knockoffs.folder.path, pheno=f"{cohort}.pheno", method="lasso", out=cohort.parent / "shell fit", threads=1
    )
    api.write(api.importance(fit), path := cohort.parent / "shell.tsv")
    return path


@pytest.mark.parametrize("command", ["", *COMMANDS])
def test_help_shows_an_example_and_imports_nothing_heavy(command):
    done = shell(*command.split(), "--help", env=os.environ | {"PYTHONPROFILEIMPORTTIME": "1"})
    assert done.returncode == 0 and "Example" in done.stdout
    assert "| hidemk_cli.commands.main" in done.stderr and not re.search(
        r"\| +(torch|numpy|polars|numba)\n", done.stderr
    )
    assert command != "run" or re.search(r"--mac N +Least minor allele count.\s+\[default: 11\]", done.stdout)


def test_version_and_completion():
    assert shell("--version").stdout == f"hidemk {hidemk_cli.__version__}\n"
    completing = {"_HIDEMK_COMPLETE": "bash_complete", "COMP_WORDS": "hidemk train --method gr", "COMP_CWORD": "3"}
    assert shell(env=os.environ | completing).stdout == "plain,group-lasso\n"


def test_tables_flow_through_pipes_and_a_closed_pipe_is_silent(cohort, scores):
    selected = shell("select", "-", "--quiet", input=scores.read_text())
    annotated = shell("annotate", "-", "--genes", f"{cohort}.gtf", input=selected.stdout)
    assert selected.stderr == "" and annotated.stdout.count("\n") == selected.stdout.count("\n") > 5
    reader, writer = os.pipe()
    os.close(reader)
    closed = subprocess.run([*COMMAND, "select", scores, "--all", "-q"], stdout=writer, stderr=subprocess.PIPE)
    assert (closed.returncode, closed.stderr) == (0, b"")


def test_no_discoveries_is_a_success_that_names_the_smallest_q(scores):
    outcome = support.hidemk("select", scores, "--fdr", 0.001)
    assert outcome.out.count("\n") == 1 and "smallest q" in outcome.err


def test_each_kind_of_failure_has_one_line_and_its_exit_code(cohort, scores, tmp_path):
    (tmp_path / "taken.tsv").write_text("mine")
    for code, message, arguments in (
        (1, "No such file", ["select", scores, "--out", "absent/out.tsv"]),
        (2, "fdr", ["select", scores, "--fdr", "many"]),
        (2, "No such option", ["select", scores, "--frd", 1]),
        (3, "nearest: Y", ["run", *inputs(cohort), "--pheno-name", "y1", "--out", "r"]),
        (2, "copies", ["knockoffs", "--bfile", cohort, "--copies", 51, "--out", "r"]),
        (3, "study.pheno", ["select", f"{cohort}.pheno"]),
        (4, "--force", ["select", scores, "--out", "taken.tsv"]),
        (4, "no such folder", ["train", "absent", "--out", "r"]),
        *[(5, "no CUDA GPU", ["run", *inputs(cohort), "--device", "cuda", "--out", "r"])]
        * (not torch.cuda.is_available()),
    ):
        outcome = attempt(*arguments, folder=tmp_path)
        assert message in outcome.error and outcome.code == code
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [("taken.tsv", "mine")]


def test_a_flag_beats_the_file_which_beats_the_defaults(tmp_path):
    (file := tmp_path / "mine.yaml").write_text("knockoffs:\n  copies: 3\n  groups: none\n")
    chosen = config.Options((config.KnockoffSettings,), file, {"copies": 2, "mac": None})[config.KnockoffSettings]
    assert (chosen.copies, chosen.groups, chosen.mac) == (2, "none", 11)
    for name in config.PRESETS:
        file.write_text(support.hidemk("config", name).out)
        assert config.read_config(file) == config.read_config(name)
    defaults = config.read_config("default")
    assert all(set(values) == {declared.name for declared in fields(group)} for group, values in defaults.items())


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("train:\n  membres: 3", "nearest: members"),
        ("copies: 3", "belongs under `knockoffs:`"),
        ("train:\n  members: -1", "members"),
        ("select:\n  fdr: .nan", "fdr"),
        ("train: [", "not valid YAML"),
        ("train:\n  l1: &a [*a]", "YAML|plain value"),
        ("#" * 70_000, "at most"),
    ],
    ids=range(7),
)
def test_a_bad_config_is_refused(tmp_path, text, message):
    (file := tmp_path / "mine.yaml").write_text(text)
    with pytest.raises(HidemkError, match=message):
        config.read_config(file)


def test_threads_follow_slurm_and_the_affinity_mask(monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: {0, 2, 4}, raising=False)
    monkeypatch.delenv("SLURM_CPUS_PER_TASK", raising=False)
    assert runtime.thread_count(0) == 3
    monkeypatch.setenv("SLURM_CPUS_PER_TASK", "2")
    assert (runtime.thread_count(0), runtime.thread_count(5)) == (2, 5)


def test_work_that_cannot_fit_is_refused_with_what_it_needs(cohort, knockoffs, tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setenv("SLURM_MEM_PER_NODE", "300")
        with pytest.raises(LimitError, match="needs about"):
            api.train(knockoffs.folder.path, pheno=f"{cohort}.pheno", out=tmp_path / "fit")
    monkeypatch.setattr("shutil.disk_usage", lambda _: type("Usage", (), {"free": 1000}))
    with pytest.raises(LimitError, match="more disk"):
        api.knockoffs(bfile=cohort, out=tmp_path / "ko")
    assert not list(tmp_path.iterdir())


@pytest.mark.skipif(sys.platform != "linux", reason="caps on the address space are Linux's")
def test_limits_hold_under_a_cap_on_memory_and_time(tmp_path):
    def capped():
        resource.setrlimit(resource.RLIMIT_AS, (4 << 30, 4 << 30))
        resource.setrlimit(resource.RLIMIT_CPU, (30, 30))

    samples, variants = 1_000_000, 2000
    (tmp_path / "big.fam").write_text("".join(f"0 s{number} 0 0 0 -9\n" for number in range(samples)))
    (tmp_path / "big.bim").write_text("".join(f"1 v{number} 0 {number + 1} G A\n" for number in range(variants)))
    with (tmp_path / "big.bed").open("wb") as bed:
        bed.write(b"\x6c\x1b\x01")
        bed.truncate(3 + variants * samples // 4)
    with (tmp_path / "endless.tsv").open("wb") as table:
        table.truncate(8 << 30)
    for arguments in (["knockoffs", "--bfile", "big", "--out", "ko"], ["select", "endless.tsv"]):
        done = shell(*arguments, "--threads", 1, cwd=tmp_path, preexec_fn=capped)
        assert (
            done.returncode in (3, 5)
            and done.stderr.count("\n") == 1
            and re.search("needs about|limit|not text|binary", done.stderr)
        ), done.stderr


@pytest.mark.parametrize(("command", "megabytes"), [("run", 2048), ("knockoffs", 700), ("knockoffs", 1000)])
def test_too_little_address_space_is_refused(cohort, tmp_path, command, megabytes):
    words = [command, *inputs(cohort)[: 6 if command == "run" else 2], "--out", tmp_path / "r", "--threads", 1]
    done = shell(*words, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_AS, (megabytes << 20,) * 2))
    assert done.returncode == 5 and "address space" in done.stderr and not list(tmp_path.iterdir())


def test_a_closed_stream_is_one_line_or_no_matter(scores, tmp_path):
    for descriptor, arguments, message in (
        (0, ["-"], "stdin: is closed"),
        (1, [scores], "stdout is closed"),
        (1, [scores, "--out", tmp_path / "one"], ""),
        (2, [scores, "--out", tmp_path / "two"], ""),
    ):
        done = shell("select", "-q", *arguments, preexec_fn=partial(os.close, descriptor))
        assert message in done.stderr and done.stderr.count("\n") == bool(done.returncode) == bool(message)
    assert (tmp_path / "one").read_text() == (tmp_path / "two").read_text() != ""


def test_a_jobs_own_memory_beats_an_inherited_share(monkeypatch):
    monkeypatch.setenv("SLURM_MEM_PER_CPU", "100")
    assert limits.memory_limit() == 100 << 20
    monkeypatch.setenv("SLURM_MEM_PER_NODE", "900")
    assert limits.memory_limit() == 900 << 20


def test_imports_point_one_way():
    order = [
        "inputs",
        "cohort",
        "knockoffs",
        "models",
        "selection",
        "results",
        "simulation",
        "workflow",
        "api",
        "commands",
        "__main__",
    ]
    package = Path(hidemk_cli.__file__).parent

    def rank(name):
        return order.index(name) if name in order else -1

    for path in package.rglob("*.py"):
        own = path.relative_to(package).parts[0].removesuffix(".py")
        assert all(
            rank(name) <= rank(own) for name in re.findall(r"from hidemk_cli(?:\.| import )(\w+)", path.read_text())
        ), path
