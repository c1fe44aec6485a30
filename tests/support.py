"""Runs the command line in forks of a process that has already imported the heavy libraries."""

import multiprocessing
import os
import resource
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import polars as pl

from hidemk_cli.config import Options, TrainSettings
from hidemk_cli.results.bfile import write_bfile

FORKS = multiprocessing.get_context("forkserver")
FORKS.set_forkserver_preload(
    [
        "tests.support",
        "hidemk_cli.workflow.chain",
        "hidemk_cli.models.methods",
        "scipy.linalg",
        "scipy.cluster.hierarchy",
    ]
)


@dataclass
class Outcome:
    code: int
    out: str
    err: str

    @property
    def table(self):
        return read(self.out.encode())

    @property
    def error(self):
        """The one line of a refusal."""
        lines = [line for line in self.err.splitlines() if line.startswith("error: ")]
        assert self.code and len(lines) == 1 and "Traceback" not in self.err, self.err
        return lines[0]


def _child(arguments, folder, streams, limits):
    from hidemk_cli.commands.main import main

    os.chdir(folder)
    for descriptor, name in ((1, "out"), (2, "err")):
        os.dup2(os.open(streams / name, os.O_WRONLY | os.O_CREAT), descriptor)
    for limit, value in limits.items():
        resource.setrlimit(limit, (value, value))
    sys.argv = ["hidemk", *arguments]
    main()


class Started:
    def __init__(self, *arguments, folder=".", limits=None):
        self.streams = tempfile.TemporaryDirectory()
        words = [
            str(word)
            for word in (
                *arguments,
                *(() if arguments[0] == "config" or "--threads" in arguments else ("--threads", 1)),
            )
        ]
        self.process = FORKS.Process(
            target=_child, args=(words, Path(folder).resolve(), Path(self.streams.name), limits or {})
        )
        self.process.start()

    def wait(self):
        self.process.join()
        with self.streams as streams:
            texts = [path.read_text() if (path := Path(streams, name)).exists() else "" for name in ("out", "err")]
        return Outcome(self.process.exitcode, *texts)


def attempt(*arguments, **options):
    return Started(*arguments, **options).wait()


def hidemk(*arguments, **options):
    outcome = attempt(*arguments, **options)
    assert outcome.code == 0, outcome.err
    return outcome


def read(source):
    return pl.read_csv(source, separator="\t", null_values="NA", infer_schema_length=None)


def inputs(prefix):
    return ["--bfile", prefix, "--pheno", f"{prefix}.pheno", "--covar", f"{prefix}.covar"]


def train_settings(config=None, **options):
    return Options((TrainSettings,), config, options)[TrainSettings]


def write_calls(prefix, calls, chromosomes=None, families=None, sex=0, spacing=1000, names=None):
    """Variant j is vj at position spacing x (j + 1); sample i is si."""
    names = names or [f"s{sample}" for sample in range(calls.shape[1])]
    samples = pl.DataFrame({"FID": families or names, "IID": names, "SEX": np.broadcast_to(sex, len(names))})
    rows = np.arange(len(calls))
    variants = pl.DataFrame(
        {"CHROM": chromosomes or ["1"] * len(calls), "ID": [f"v{row}" for row in rows], "POS": spacing * (rows + 1)}
    )
    write_bfile(
        prefix, samples, variants.with_columns(ALT=pl.lit("G"), REF=pl.lit("A")), [calls.astype(np.int8)], force=True
    )
    return prefix


def write_table(path, ids, **columns):
    pl.DataFrame({"IID": ids, **columns}).write_csv(path, separator="\t", null_value="NA")
    return path
