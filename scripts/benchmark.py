"""Times the commands, the Python API and the kernels, and prints Markdown tables. Run it on a quiet machine.

    python scripts/benchmark.py            # all but `biobank`
    python scripts/benchmark.py biobank    # needs 30 GB of disk

The unit u is what one epoch of one network costs per genotype (variant x sample) in plain PyTorch.
"""

import argparse
import re
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import cache
from itertools import count
from pathlib import Path

import numpy as np
import polars as pl
import torch
from compare import bolt_seconds
from large_cohorts import write_cross, write_genome
from studies import table_printer

from hidemk_cli import api
from hidemk_cli.cohort import genotype_model
from hidemk_cli.cohort.packing import correlations
from hidemk_cli.config import Options, TrainSettings
from hidemk_cli.knockoffs.store import open_knockoffs
from hidemk_cli.models.columns import Columns
from hidemk_cli.models.network.published import published_data, published_trainer
from hidemk_cli.models.network.trainer import Plan
from hidemk_cli.models.response import Response
from hidemk_cli.models.training import compute_threads
from hidemk_cli.runtime import thread_count

Size = tuple[int, int]  # samples, variants
SMALL, LARGE, CROSS = (10_000, 475), (21_105, 11_662), (4390, 28_220)
# A child's peak memory starts from its parent's, so a small process stands between.
LAUNCHER = """import resource, subprocess, sys, time
start = time.perf_counter()
subprocess.run(sys.argv[1], shell=True, check=True, stdout=subprocess.DEVNULL)
print(time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 2**20)"""


def median_seconds(work: Callable[[], object], repeats: int = 7) -> float:
    seconds = []
    for _ in range(repeats):
        start = time.perf_counter()
        work()
        seconds.append(time.perf_counter() - start)
    return statistics.median(seconds)


def cpu_name() -> str:
    text = Path("/proc/cpuinfo").read_text()
    name, family = (match[1] for key in ("model name", "cpu family") if (match := re.search(rf"{key}\s*: (.*)", text)))
    return f"{name}, family {family}, {'AVX-512' if 'avx512f' in text else 'AVX2'}"


def plain_epoch_seconds() -> float:
    """Per genotype: float32 inputs, shuffled batches of 1,024, and torch's own layers and Adam."""
    samples, variants = SMALL
    inputs, trait = torch.rand(samples, variants, 6), torch.rand(samples, 1)
    first, shift, second = (
        torch.nn.Parameter(torch.rand(shape) / 10) for shape in ((variants, 6), (variants,), (variants // 25, 25, 8))
    )
    elu = torch.nn.ELU()
    head = torch.nn.Sequential(
        elu, torch.nn.Flatten(), torch.nn.Linear(variants // 25 * 8, 50), elu, torch.nn.Linear(50, 1)
    )
    adam = torch.optim.Adam([first, shift, second, *head.parameters()])

    def epoch() -> None:
        for rows in torch.randperm(samples).split(1024):
            units = elu(torch.einsum("svc,vc->sv", inputs[rows], first) + shift).unflatten(1, (-1, 25))
            loss = (head(torch.einsum("srv,rvc->src", units, second)) - trait[rows]).square().mean()
            (loss + 1e-4 * first.abs().sum()).backward()
            adam.step()
            adam.zero_grad()

    return median_seconds(epoch, 15) / (samples * variants)


class Benchmark:
    def __init__(self, folder: Path, seed: int, device: str) -> None:
        self.folder, self.seed, self.device, self._names = folder, seed, device, count()
        self.cohort, self.default_run = cache(self._cohort), cache(self._default_run)
        self.unit = plain_epoch_seconds()
        print(f"u = {self.unit * 1e9:.1f} ns, on {thread_count(0)} CPUs: {cpu_name()}\n")
        self.command(f"hidemk run {self.inputs((500, 1200))} --draws 2 --out {self.fresh()}")  # compiles the kernels

    def fresh(self) -> Path:
        return self.folder / f"out{next(self._names)}"

    def _cohort(self, size: Size) -> Path:
        return api.simulate(
            out=self.fresh(),
            samples=size[0],
            variants=size[1],
            causal=max(8, size[1] // 400),
            traits=10,
            seed=self.seed,
        )

    def inputs(self, size: Size, *, genotypes: bool = True, traits: int = 1) -> str:
        prefix, names = self.cohort(size), ",".join(f"Y{number + 1}" for number in range(traits))
        return (
            f"--bfile {prefix} " * genotypes
            + f"--pheno {prefix}.pheno --pheno-name {names} --covar {prefix}.covar --device {self.device}"
        )

    def command(self, line: str) -> tuple[float, float]:
        """Seconds and GiB, of the whole process."""
        script = f'hidemk() {{ "{sys.executable}" -m hidemk_cli "$@" --quiet; }}; {line}'
        seconds, memory = subprocess.check_output([sys.executable, "-c", LAUNCHER, script], cwd=self.folder).split()
        return float(seconds), float(memory)

    def _default_run(self, size: Size) -> tuple[Path, tuple[float, float]]:
        out = self.fresh()
        return out, self.command(f"hidemk run {self.inputs(size)} --genes {self.cohort(size)}.gtf --out {out}")

    def epoch_seconds(self, members: int = 10) -> float:
        """Of one network within an ensemble."""
        columns = Columns(open_knockoffs(self.default_run(SMALL)[0] / "knockoffs"), seed=1, device=self.device)
        response = Response("y", np.random.default_rng(0).normal(size=SMALL[0]), False, np.empty((SMALL[0], 0)), None)
        settings = Options((TrainSettings,), "paper", {})[TrainSettings]
        with compute_threads(thread_count(0)):
            data = published_data(columns, response, np.ones(len(columns), bool), settings, 1)
            trainer = published_trainer(data, 1, settings, Plan("benchmark", np.full(members, 1e-4), validate=False), 1)
            return median_seconds(lambda: float(trainer.epoch(0).sum()), 15) / members

    def timer(self) -> Callable[[str, Size, tuple[float, float]], None]:
        """Starts a table, and gives what prints a row of it."""
        row = table_printer("Work", "Size", "Seconds", "u per genotype", "Peak GiB")

        def show(work: str, size: Size, spent: tuple[float, float]) -> None:
            units, memory = spent[0] / self.unit / np.prod(size), f"{spent[1]:.1f}" * bool(spent[1])
            row(work, f"{size[0]:,} x {size[1]:,}", f"{spent[0]:.4g}", f"{units:.3g}", memory)

        return show

    def written(self, line: str) -> tuple[float, float]:
        """As `command`, for one whose result is not needed."""
        spent = self.command(f"hidemk {line} --out {(out := self.fresh())}")
        shutil.rmtree(out)
        return spent

    def cohorts(self) -> None:
        show, cross = self.timer(), write_cross(self.fresh(), *CROSS, self.seed)
        one, six = (self.written(f"knockoffs --bfile {self.cohort(LARGE)} --draws {draws}") for draws in (1, 6))
        show("`knockoffs --draws 1`", LARGE, one)
        show("Each further draw", LARGE, ((six[0] - one[0]) / 5, 0))
        show("`knockoffs --draws 1`, a haploid cross", CROSS, self.written(f"knockoffs --bfile {cross} --draws 1"))
        for size in (LARGE, SMALL):
            show("`run`", size, self.default_run(size)[1])
        run = f"hidemk run {self.inputs(SMALL)} --genes {self.cohort(SMALL)}.gtf --out"
        show("Two of those at once", SMALL, self.command(f"{run} {self.fresh()} & {run} {self.fresh()} && wait $!"))

    def genomes(self) -> None:
        show = self.timer()
        prefix = write_genome(self.fresh(), *(size := (10_000, 15_000)), 300, 0.5, self.seed)
        show("`run`, 300 causal variants", size, self.written(f"run --bfile {prefix} --pheno {prefix}.pheno"))
        if shutil.which("bolt"):
            arguments = prefix, Path(f"{prefix}.pheno"), "Y", self.fresh(), thread_count(0)
            show("BOLT-LMM alone", size, (median_seconds(lambda: bolt_seconds(*arguments), 1), 0))
        prefix = write_genome(self.fresh(), *(size := (20_000, 60_000)), 4000, 0.8, self.seed)
        self.command(f"hidemk knockoffs --bfile {prefix} --draws 1 --out {(copies := self.fresh())}")
        show("`train`, one draw, 4,000 causal variants", size, self.written(f"train {copies} --pheno {prefix}.pheno"))

    def traits(self) -> None:
        show = self.timer()
        self.command(f"hidemk knockoffs --bfile {self.cohort(LARGE)} --draws 1 --out {(copies := self.fresh())}")
        for name, traits in (("one trait", 1), ("ten traits", 10)):
            line = f"train {copies} {self.inputs(LARGE, genotypes=False, traits=traits)}"
            show(f"`train`, one draw, {name}", LARGE, self.written(line))

    def presets(self) -> None:
        show = self.timer()
        show("One epoch of one network, in an ensemble of ten", SMALL, (self.epoch_seconds(), 0))
        show("`run --config paper`", SMALL, self.written(f"run {self.inputs(SMALL)} --config paper"))

    def biobank(self) -> None:
        prefix = write_genome(self.fresh(), *(size := (50_000, 200_000)), 5000, 0.5, self.seed)
        self.timer()("`run`, 5,000 causal variants", size, self.written(f"run --bfile {prefix} --pheno {prefix}.pheno"))

    def bgen(self) -> None:
        show, size = self.timer(), (20_000, 20_000)
        prefix = api.simulate(out=self.fresh(), samples=size[0], variants=size[1], imputed=True, seed=self.seed)
        reading = f"import hidemk_cli.inputs.genotypes as g; all(g.open_genotypes(bgen=['{prefix}.bgen']).chunks())"
        show("Reading an 8-bit BGEN", size, self.command(f'"{sys.executable}" -c "{reading}"'))
        for threads in sorted({1, thread_count(0)}) if shutil.which("plink2") else ():
            files = f"--bgen {prefix}.bgen ref-last --sample {prefix}.sample --make-pgen --out {self.fresh()}"
            show(f"`plink2 --make-pgen --threads {threads}`", size, self.command(f"plink2 {files} --threads {threads}"))

    def tables(self) -> None:
        row = table_printer("Work", "Size", "Seconds", "Peak GiB")
        rng, rows = np.random.default_rng(self.seed), np.arange(1_000_000)
        scores = {
            f"T{copy}": (rng.exponential(size=len(rows)) + 9 * (copy == 0) * (rows % 500 == 0)).round(4)
            for copy in range(6)
        }
        sites = {"#CHROM": 1 + rows // 50_000, "POS": 1 + rows % 50_000 * 4000, "ID": rows, "REF": "A", "ALT": "G"}
        pl.DataFrame({**sites, **scores}).write_csv(table := self.fresh(), separator="\t")
        (genes := self.fresh()).write_text(
            "".join(
                f"{1 + n // 1000} {n % 1000 * 200_000 + 1} {n % 1000 * 200_000 + 60_000} G{n}\n" for n in range(20_000)
            )
        )
        for flag in ("", " --all"):
            seconds, memory = self.command(f"hidemk select {table}{flag} | hidemk annotate - --genes {genes}")
            row(f"`select{flag}` piped to `annotate`", "1,000,000 rows", f"{seconds:.3g}", f"{memory:.1f}")

    def _lines(self, size: Size) -> dict[str, str]:
        prefix, (done, _), trait = self.cohort(size), self.default_run(size), self.inputs(size, genotypes=False)
        folder, ten = done / "knockoffs", self.inputs(size, genotypes=False, traits=10)
        lines = {"simulate": f"simulate --samples {size[0]} --variants {size[1]}"}
        # Reading is all that differs between formats, and --prepare stops soon after it.
        sources = {"bfile": f"--bfile {prefix}"}
        if shutil.which("plink2"):
            for made in ("--make-pgen", "--export vcf bgz id-paste=iid", "--export bcf id-paste=iid"):
                self.command(f"plink2 --bfile {prefix} {made} --out {prefix}")
            sources |= {
                "pfile": f"--pfile {prefix}",
                "vcf (bgzip)": f"--vcf {prefix}.vcf.gz",
                "vcf (BCF)": f"--vcf {prefix}.bcf",
            }
        lines |= {f"knockoffs --prepare --{name}": f"knockoffs --prepare {source}" for name, source in sources.items()}
        for option in ("--groups genes", "--groups windows:5000", "--groups none", "--generator residual"):
            lines[f"knockoffs {option}"] = f"knockoffs --bfile {prefix} --genes {prefix}.gtf {option}"
        for method in ("hidemk", "lasso", "marginal", "group-lasso"):
            lines[f"train --method {method}"] = f"train {folder} {trait} --method {method}"
        return lines | {
            "train, ten traits": f"train {folder} {ten}",
            "run, ten traits": f"run --bfile {prefix} {ten}",
            "run --layers ld,genes": f"run {self.inputs(size)} --layers ld,genes --genes {prefix}.gtf",
            "importance": f"importance {done}/fit",
            "select": f"select {done}/importance.tsv",
            "annotate": f"annotate {done}/importance.tsv --genes {prefix}.gtf",
            "report": f"report {done}",
            "plot": f"plot {done} --figure manhattan",
            "diagnose": f"diagnose {folder}",
            "calibrate --traits 2": f"calibrate {folder} --traits 2",
            "export": f"export {folder}",
        }

    def commands(self) -> None:
        small, large = self._lines(SMALL), self._lines(LARGE)
        row = table_printer("Command", "Small: seconds", "GiB", "Large: seconds", "GiB")
        for name in small:
            cells = []
            for lines in (small, large):
                (scratch := self.fresh()).mkdir()
                cells += self.command(f"hidemk {lines[name]} --out {scratch}/result")
                shutil.rmtree(scratch)
            row(f"`{name}`", *(f"{cell:.1f}" for cell in cells))
        for name, line in (("info", "hidemk info {}/knockoffs"), ("run --help", "hidemk run --help")):
            row(
                f"`{name}`",
                *(
                    f"{cell:.2f}"
                    for size in (SMALL, LARGE)
                    for cell in self.command(line.format(self.default_run(size)[0]))
                ),
            )

    def functions(self) -> None:
        def calls(size: Size) -> dict[str, Callable[[], object]]:
            prefix, (done, _) = self.cohort(size), self.default_run(size)
            trait, table = (
                {"pheno": f"{prefix}.pheno", "pheno_name": "Y1", "device": self.device},
                api.importance(done / "fit"),
            )
            return {
                "knockoffs": lambda: api.knockoffs(bfile=prefix, out=self.fresh()),
                "train": lambda: api.train(done / "knockoffs", out=self.fresh(), **trait),
                "run": lambda: api.run(bfile=prefix, out=self.fresh(), **trait),
                "importance": lambda: api.importance(done / "fit"),
                "select": lambda: api.select(table),
                "annotate": lambda: api.annotate(table, genes=f"{prefix}.gtf"),
                "write": lambda: api.write(table, self.fresh()),
                "report": lambda: api.report(done, out=self.fresh()),
                "plot": lambda: api.plot(done, out=f"{self.fresh()}.png"),
                "diagnose": lambda: api.diagnose(done / "knockoffs"),
                "calibrate": lambda: api.calibrate(done / "knockoffs", traits=2),
                "export": lambda: api.export(done / "knockoffs", out=self.fresh()),
                "simulate": lambda: api.simulate(out=self.fresh(), samples=size[0], variants=size[1]),
                "info": lambda: api.info(done / "knockoffs"),
            }

        small, large = calls(SMALL), calls(LARGE)
        row = table_printer("Function", "Small: seconds", "Large: seconds")
        for name in small:
            small[name]()  # imports and loads its kernels
            row(f"`{name}`", *(f"{median_seconds(each[name], 1):.2g}" for each in (small, large)))

    def kernels(self) -> None:
        """Each against this machine's own matrix product or memory read."""
        threads, matrix, memory = thread_count(0), np.ones((2048, 2048), np.float32), torch.ones(1 << 27)
        flops, bandwidth = (
            2 * 2048**3 / median_seconds(lambda: matrix @ matrix.copy()),
            memory.nbytes / median_seconds(memory.sum),
        )
        print(f"Limits: {flops / 1e9:.0f} GFLOP/s in a float32 matrix product, and {bandwidth / 1e9:.0f} GB/s read\n")
        knockoffs, rng = open_knockoffs(self.default_run(LARGE)[0] / "knockoffs"), np.random.default_rng(0)
        columns, packed = Columns(knockoffs, seed=1, threads=threads), np.array(knockoffs.originals(0))
        calls = knockoffs.read(np.arange(31))[:, 0]
        vector, predictors = rng.normal(size=(1, calls.shape[1])), calls[1:] * np.int8(32)
        arguments = (
            np.zeros(32, np.float32),
            calls[0].copy(),
            predictors,
            np.empty((0, calls.shape[1]), np.float32),
            np.ones(3, np.int64),
        )
        spread = np.empty((3, calls.shape[1]), np.float32)
        row = table_printer("Kernel", "Rate", "Share of the limit")
        # Multiply-adds for each variant: 6 + 8 in the local layers and 16 in the dense one; twice more going back.
        rate = 2 * 3 * 30 * np.prod(SMALL) / self.epoch_seconds(25)
        row("The hierarchy, forward and backward", f"{rate / 1e9:.0f} GFLOP/s", f"{rate / flops:.0%} of arithmetic")
        rate = np.prod(LARGE) * 6 / 4 / median_seconds(lambda: columns.scan(vector))
        row("A pass over the knockoffs", f"{rate / 1e9:.1f} GB/s", f"{rate / bandwidth:.0%} of bandwidth")
        rate = 4 * predictors.size / median_seconds(lambda: genotype_model._evaluate(*arguments, spread, 1.0), 99)
        row(
            "The genotype model's gradient, one thread",
            f"{rate / 1e9:.0f} GFLOP/s",
            f"{rate * threads / flops:.0%} of arithmetic",
        )
        rate = len(packed) ** 2 * LARGE[0] / median_seconds(lambda: correlations(packed, packed, LARGE[0]))
        row(
            "Correlations from bits, one thread",
            f"as {rate / 1e9:.0f} GFLOP/s",
            f"{rate * threads / flops:.1f} times float32's",
        )


def main() -> None:
    sections = (
        "cohorts",
        "genomes",
        "traits",
        "presets",
        "bgen",
        "tables",
        "commands",
        "functions",
        "kernels",
        "biobank",
    )
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("sections", nargs="*", help=f"among {', '.join(sections)}")
    parser.add_argument("--seed", type=int, default=1, help="of the cohorts")
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        benchmark = Benchmark(Path(folder), arguments.seed, arguments.device)
        for section in arguments.sections or sections[:-1]:
            getattr(benchmark, section)()
            print()


if __name__ == "__main__":
    main()
