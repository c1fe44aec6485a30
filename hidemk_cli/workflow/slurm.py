"""A run as SLURM jobs: one that prepares, an array that draws, an array that trains, and one that writes the results.

Jobs are named after the run's folder, so the queue itself tells which of them are still alive.
"""

import getpass
import os
import re
import shlex
import shutil
import subprocess
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from hidemk_cli import limits
from hidemk_cli.artifacts import KNOWN_DIGESTS, Workspace, digest, file_digest, file_state
from hidemk_cli.config import General, SlurmSettings, TrainSettings
from hidemk_cli.errors import HidemkError, UsageError
from hidemk_cli.knockoffs import generate, store
from hidemk_cli.runtime import log
from hidemk_cli.workflow.chain import Chain
from hidemk_cli.workflow.estimates import Estimates
from hidemk_cli.workflow.fitting import fit_workspace, untrained

DEFAULT_CPUS = 2
STEPS = {"prepare": "--prepare", "shards": "--shard", "train": "--train-shard", "finish": ""}  # with their options
# What describes the submitting job, hides jobs from squeue, or would change what kind of job is submitted.
_NOT_PASSED_ON = re.compile(r"SLURM_(MEM_PER_\w+|CPUS_\w+|ARRAY_\w+)|SQUEUE_\w+|SBATCH_(ARRAY_INX|WAIT|MEM_PER_\w+)")


@dataclass(frozen=True)
class Job:
    step: str
    flags: list[str]  # given to sbatch as well, since SBATCH_* variables beat the script's own lines
    script: str


def submit_run(chain: Chain, arguments: Sequence[str], *, dry_run: bool) -> list[str]:
    """Submits what is neither finished nor queued, and gives the scripts. `arguments` are those of `hidemk run`."""
    workspace = chain.workspace()
    if workspace.check() and workspace.finished:
        log.info("%s: already finished", chain.out)
        return []
    if not dry_run and not shutil.which("sbatch"):
        raise UsageError("--slurm: there is no sbatch on the PATH; --dry-run prints the scripts")
    name = f"hidemk-{digest(str(chain.out.resolve()))[:10]}"
    alive = _queue(name) if shutil.which("squeue") and not dry_run else []
    if any(step == "finish" and state != "PENDING" for step, _, _, state in alive):
        log.info("%s: its last job is running, so there is nothing to submit", chain.out)
        return []
    # A waiting job may depend on one that failed, so it is submitted anew.
    stale = {job for step, job, _, state in alive if state == "PENDING" and step != "prepare"}
    running, estimates = [entry for entry in alive if entry[1] not in stale], Estimates(chain)
    _check_disk(chain.out, estimates.disk)

    jobs = []
    for step, (missing, count) in _progress(chain, estimates).items():
        begun = {task if count else "0" for its_step, _, task, _ in running if its_step == step}
        if tasks := [task for task in missing if str(task) not in begun]:
            jobs.append(_job(chain, estimates, f"{name}-{step}", step, arguments, tasks, count))
    if not dry_run:
        if stale:
            _call(["scancel", *stale])
        (folder := chain.out / "slurm").mkdir(parents=True, exist_ok=True)
        waits, order = [(step, job) for step, job, _, _ in running], [*STEPS].index
        for job in jobs:
            earlier = ":".join(number for step, number in waits if order(step) < order(job.step))
            after = [f"--dependency=afterok:{earlier}", "--kill-on-invalid-dep=yes"] if earlier else []
            answer = _call(["sbatch", "--parsable", *job.flags, *after], job.script, folder)
            waits.append((job.step, answer.strip().split(";")[0]))
            log.info("submitted job %s: %s", waits[-1][1], job.step)
        log.info("the jobs' messages go to %s", folder)
    return [job.script for job in jobs]


def _call(command: list[str], text: str | None = None, folder: Path | None = None) -> str:
    passed = {name: value for name, value in os.environ.items() if not _NOT_PASSED_ON.fullmatch(name)}
    done = subprocess.run(command, input=text, cwd=folder, env=passed, capture_output=True, text=True, check=False)
    if done.returncode:
        raise HidemkError(f"{command[0]} failed: {' '.join(done.stderr.split())}")
    return done.stdout


def _queue(name: str) -> list[tuple[str, str, str, str]]:
    """The step, job ID, array index and state of this run's waiting and running jobs, in hidden partitions too."""
    chosen = [f"--user={getpass.getuser()}", f"--name={','.join(f'{name}-{step}' for step in STEPS)}"]
    shown = ["--all", "--noheader", "--array", "--states=PENDING,CONFIGURING,RUNNING,SUSPENDED", "--format=%j %i %K %T"]
    return [
        (job.removeprefix(f"{name}-"), number, task, state)
        for job, number, task, state in map(str.split, _call(["squeue", *chosen, *shown]).splitlines())
    ]


def _check_disk(out: Path, needed: float) -> None:
    """Filters on frequency may yet drop most variants, so only a run that is far too large is refused here."""
    left = needed - sum(path.stat().st_size for path in out.glob("knockoffs*/*/*.npy"))
    place = next(path for path in (out.absolute(), *out.absolute().parents) if path.exists())
    if left > 20 * (free := shutil.disk_usage(place).free):
        limits.require_disk(left, place)
    tell = log.warning if left > free else log.info
    tell("the run needs up to %.1f GiB of disk, and %.1f GiB are free", needed / limits.GIB, free / limits.GIB)


def _progress(chain: Chain, estimates: Estimates) -> dict[str, tuple[list[int], int]]:
    """For each step, the tasks that some layer lacks, and the size of its array; a single job is task 0 of 0."""
    seed, count = chain.options[General].seed, chain.options[SlurmSettings].shards or estimates.shards
    prepared, unfinished = True, []
    for layer, (source, settings) in enumerate(zip(chain.sources, chain.settings)):
        path, recipe = chain.out / chain.layout.knockoffs(layer), generate.recipe(source, settings, seed)
        folder = Workspace(path, store.KNOCKOFFS, recipe, force=chain.force, shared=True)
        ours = folder.check()
        prepared &= ours and folder.has(store.PLAN)
        if not (ours and folder.finished):
            unfinished.append((folder, ours))
            count = split[1] if ours and (split := store.missing_shards(folder.path)) else count
    undrawn = [
        index
        for index in range(1, count + 1)
        if not all(ours and folder.has(store.shard_name(index, count)) for folder, ours in unfinished)
    ]
    draws = set(range(estimates.draws) if unfinished else ())
    for given in () if unfinished else chain.studies():
        fit = fit_workspace(*given, chain.options[TrainSettings], seed, force=chain.force, shared=True)
        lacking = untrained(fit, given[0].draws, len(chain.traits), None)
        draws |= {draw for draw, _ in lacking} if fit.check() else {*range(given[0].draws)}
    return {
        "prepare": ([] if prepared else [0], 0),
        "shards": (undrawn, count),
        "train": (sorted({1 + draw % estimates.draws for draw in draws}), estimates.draws),
        "finish": ([0], 0),
    }


def _job(
    chain: Chain, estimates: Estimates, name: str, step: str, arguments: Sequence[str], tasks: list[int], count: int
) -> Job:
    slurm, general, trains = chain.options[SlurmSettings], chain.options[General], step in ("train", "finish")
    gpus = trains and (slurm.gpus or "1" * bool(general.device == "cuda" or slurm.gpu_partition))
    cpus = general.threads or DEFAULT_CPUS
    memory, minutes = estimates.memory_and_minutes(step, count, cpus, bool(gpus))
    directives = {
        "job-name": name,
        "array": count and (f"1-{count}" if len(tasks) == count else ",".join(map(str, tasks))),
        "cpus-per-task": str(cpus),
        "mem": slurm.mem or memory,
        "time": slurm.time or minutes,
        "partition": (trains and slurm.gpu_partition) or slurm.partition,
        "account": slurm.account,
        "gres": gpus and f"gpu:{gpus}",
    }
    for key, value in directives.items():
        if value and not re.fullmatch(r"[\w.,:@+-]+", str(value)):
            raise UsageError(f"--slurm: {value!r} is not a valid {key}")
    flags = [f"--{key}={value}" for key, value in directives.items() if value]
    flags += [f"--output={step}-{'%A_%a' if count else '%j'}.log", "--open-mode=append"]
    # Copies that differ were replaced when the run was prepared, so a shard of them has nothing to replace.
    force = ["--force"] * (chain.force and step != "shards")
    command = shlex.join([sys.executable, "-m", "hidemk_cli", "run", *arguments, *force, *STEPS[step].split()])
    files = [path for source in chain.sources[:1] for path in source.cohort.genotypes.files]
    digests = (f"{file_state(path)}:{file_digest(path)}" for path in files)
    lines = [
        "#!/bin/bash",
        *(f"#SBATCH {flag}" for flag in flags),
        f"cd {shlex.quote(str(Path.cwd()))} || exit",
        f"export {KNOWN_DIGESTS}={','.join(digests)}",
        f"exec {command}" + f' "$SLURM_ARRAY_TASK_ID/{count}"' * bool(count),
    ]
    return Job(step, flags, "\n".join(lines) + "\n")
