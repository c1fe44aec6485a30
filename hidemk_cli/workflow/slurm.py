"""A run as SLURM jobs: one that prepares, an array of shards, and one that trains and writes the results.

Jobs are named after the run's folder, so the queue itself tells which of them are still alive.
"""

import getpass
import math
import re
import shlex
import shutil
import subprocess
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from hidemk_cli.artifacts import Workspace, digest
from hidemk_cli.config import General, SlurmSettings, TrainSettings
from hidemk_cli.errors import HidemkError, UsageError
from hidemk_cli.knockoffs import generate, store
from hidemk_cli.models.training import memory_needed
from hidemk_cli.runtime import log
from hidemk_cli.workflow.chain import Chain

DEFAULT_CPUS = 2
GENOTYPES_PER_SHARD = 1e10
# CPU seconds for each genotype: about five times what the benchmark measures, since a job that runs out is lost time.
_SECONDS = {"prepare": 1e-7, "shards": 2e-7, "finish": 7e-7}
_SECONDS_PER_NETWORK_EPOCH = 1e-8


@dataclass(frozen=True)
class Job:
    step: str
    script: str


def submit_run(chain: Chain, arguments: Sequence[str], *, dry_run: bool) -> list[str]:
    """Submits what is neither finished nor queued, and gives the scripts. `arguments` are those of `hidemk run`."""
    slurm, workspace = chain.options[SlurmSettings], chain.workspace()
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
    running = [entry for entry in alive if entry[1] not in stale]
    prepared, missing, count = _progress(chain, slurm.shards or _shard_count(chain))
    missing = [
        index for index in missing if not any(step == "shards" and task == str(index) for step, _, task, _ in running)
    ]

    jobs = []
    if not prepared and not any(step == "prepare" for step, *_ in running):
        jobs.append(_job(chain, name, "prepare", [*arguments, "--prepare"], count))
    if missing:
        jobs.append(_job(chain, name, "shards", arguments, count, missing))
    jobs.append(_job(chain, name, "finish", arguments, count))
    if not dry_run:
        if stale:
            _call(["scancel", *stale])
        (folder := chain.out / "slurm").mkdir(parents=True, exist_ok=True)
        waits = [(step, job) for step, job, _, _ in running]
        for job in jobs:
            earlier = ":".join(number for step, number in waits if step != job.step)
            after = [f"--dependency=afterok:{earlier}", "--kill-on-invalid-dep=yes"] if earlier else []
            waits.append((job.step, _call(["sbatch", "--parsable", *after], job.script, folder).strip().split(";")[0]))
            log.info("submitted job %s: %s", waits[-1][1], job.step)
        log.info("the jobs' messages go to %s", folder)
    return [job.script for job in jobs]


def _call(command: list[str], text: str | None = None, folder: Path | None = None) -> str:
    done = subprocess.run(command, input=text, cwd=folder, capture_output=True, text=True, check=False)
    if done.returncode:
        raise HidemkError(f"{command[0]} failed: {' '.join(done.stderr.split())}")
    return done.stdout


def _queue(name: str) -> list[tuple[str, str, str, str]]:
    """The step, job ID, array index and state of this run's waiting and running jobs."""
    names = ",".join(f"{name}-{step}" for step in _SECONDS)
    states = "--states=PENDING,CONFIGURING,RUNNING,SUSPENDED"
    lines = _call(
        [
            "squeue",
            "--noheader",
            "--array",
            f"--user={getpass.getuser()}",
            f"--name={names}",
            states,
            "--format=%j %i %K %T",
        ]
    )
    return [
        (job.removeprefix(f"{name}-"), number, task, state)
        for job, number, task, state in map(str.split, lines.splitlines())
    ]


def _progress(chain: Chain, count: int) -> tuple[bool, list[int], int]:
    """Whether every layer is prepared, the shards that some layer lacks, and their number."""
    prepared, unfinished = True, []
    for layer, (source, settings) in enumerate(zip(chain.sources, chain.settings)):
        recipe = generate.recipe(source, settings, chain.options[General].seed)
        folder = Workspace(
            chain.out / chain.layout.knockoffs(layer), store.KNOCKOFFS, recipe, force=chain.force, shared=True
        )
        ours = folder.check()
        prepared &= ours and folder.has(store.PLAN)
        if not (ours and folder.finished):
            unfinished.append((folder, ours))
            count = split[1] if ours and (split := store.missing_shards(folder.path)) else count
    shards = range(1, count + 1)
    missing = [
        i for i in shards if not all(ours and folder.has(store.shard_name(i, count)) for folder, ours in unfinished)
    ]
    return prepared, missing, count


def _size(chain: Chain) -> tuple[int, int]:
    """Samples and variants. A VCF is not read to count its variants, so its size on disk stands in."""
    genotypes = chain.sources[0].cohort.genotypes
    samples = len(genotypes.samples)
    guessed = sum(path.stat().st_size / (4 if path.suffix == ".vcf" else 0.1) for path in genotypes.files) / samples
    return samples, genotypes.variant_count or math.ceil(guessed)


def _shard_count(chain: Chain) -> int:
    work = math.prod(_size(chain)) * len(chain.settings) * chain.settings[0].draw_count(*_size(chain))
    return min(200, max(2, math.ceil(work / GENOTYPES_PER_SHARD)))


def _resources(chain: Chain, step: str, shards: int, cpus: int) -> tuple[str, str]:
    """Memory and minutes."""
    samples, variants = _size(chain)
    knockoffs, train = chain.settings[0], chain.options[TrainSettings]
    draws = knockoffs.draw_count(samples, variants)
    seconds = samples * variants * len(chain.settings) * (knockoffs.copies + 1) / 6
    memory = generate.BASE_MEMORY + cpus * generate.memory_per_thread(samples, knockoffs, variants) + 1000 * variants
    if step == "prepare":
        seconds, memory = seconds * _SECONDS[step], memory + 12_000 * samples
    elif step == "shards":
        seconds *= _SECONDS[step] * draws / shards
    else:
        searched = len(train.l1) * train.folds * train.epochs * train.for_comparison
        seconds *= (_SECONDS[step] + searched * _SECONDS_PER_NETWORK_EPOCH) * (draws + 1) * len(chain.traits)
        cpus = cpus if train.for_comparison else min(cpus, max(2, draws * len(chain.traits)))
        memory = max(memory, memory_needed(samples, variants, knockoffs.copies, train, cpus))
    return f"{math.ceil(1.5 * memory / 2**20) + 500}M", str(20 + math.ceil(seconds / cpus / 60))


def _job(chain: Chain, name: str, step: str, arguments: Sequence[str], shards: int, tasks: Sequence[int] = ()) -> Job:
    slurm, last = chain.options[SlurmSettings], step == "finish"
    cpus = chain.options[General].threads or DEFAULT_CPUS
    memory, minutes = _resources(chain, step, shards, cpus)
    directives = {
        "job-name": f"{name}-{step}",
        "array": f"1-{shards}" if len(tasks) == shards else ",".join(map(str, tasks)),
        "cpus-per-task": str(cpus),
        "mem": slurm.mem or memory,
        "time": slurm.time or minutes,
        "partition": (last and slurm.gpu_partition) or slurm.partition,
        "account": slurm.account,
        "gres": f"gpu:{slurm.gpus}" if last and slurm.gpus else None,
    }
    for key, value in directives.items():
        if value and not re.fullmatch(r"[\w.,:@+-]+", value):
            raise UsageError(f"--slurm: {value!r} is not a valid {key}")
    # Only the first and last jobs may replace an earlier result; a shard that did would delete its fellows' work.
    force = ["--force"] if chain.force and not tasks else []
    command = shlex.join([sys.executable, "-m", "hidemk_cli", "run", *arguments, *force])
    lines = [
        "#!/bin/bash",
        *(f"#SBATCH --{key}={value}" for key, value in directives.items() if value),
        f"#SBATCH --output={step}-{'%A_%a' if tasks else '%j'}.log",
        f"cd {shlex.quote(str(Path.cwd()))} || exit",
        f"exec {command}" + (f' --shard "$SLURM_ARRAY_TASK_ID/{shards}"' if tasks else ""),
    ]
    return Job(step, "\n".join(lines) + "\n")
