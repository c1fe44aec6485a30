"""Compare the genotypes that hidemk decodes with those of plink2, bcftools and pandas-plink.

    python scripts/crosscheck.py [--pandas-plink-python PYTHON] [--bfile PREFIX] [--pfile PREFIX] [--vcf FILE]

With no files, a simulated cohort is checked as bed, pgen, VCF and BCF. Each tool's calls are held in memory, so give
files of up to some hundred million genotypes. Calls are compared, not dosages, and plink2 differs on half a call off X,
which hidemk takes as missing. pandas-plink needs NumPy below 2, and so an environment of its own.
"""

import argparse
import re
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from hidemk_cli.errors import HidemkError
from hidemk_cli.inputs.chromosomes import canonical
from hidemk_cli.inputs.genotypes import MISSING, open_genotypes
from hidemk_cli.simulation.cohorts import simulate_cohort
from hidemk_cli.simulation.files import write_plink

Site = tuple[str, int, str, str]  # chromosome, position, REF, ALT
Calls = tuple[list[str], list[tuple[Site, np.ndarray]]]  # sample IDs, and each variant's ALT counts in file order

PANDAS_PLINK = """
import sys, numpy, pandas_plink
calls = pandas_plink.read_plink1_bin(sys.argv[1] + ".bed", verbose=False, ref="a0")
labels = {name: calls[name].values.astype(str) for name in ("iid", "chrom", "pos", "a0", "a1")}
numpy.savez(sys.argv[2], calls=numpy.nan_to_num(calls.values.T, nan=-9).astype("int8"), **labels)
"""


def run(*command: object) -> str:
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True)
    if done.returncode:
        raise ChildProcessError(f"{command[0]}: {' '.join(done.stderr.split())[-300:]}")
    return done.stdout


def by_hidemk(option: str, path: Path, chr_set: int | None = None) -> Calls:
    files: dict[str, Any] = {option: [path]}
    genotypes = open_genotypes(**files, chr_set=chr_set)
    chunks = list(genotypes.chunks())
    sites = pl.concat(chunk.variants for chunk in chunks).select("CHROM", "POS", "REF", "ALT").rows()
    return genotypes.samples["IID"].to_list(), list(zip(sites, np.vstack([chunk.values for chunk in chunks])))


def _alt_count(call: str, allele: int, on_x: bool) -> int:
    """A haploid call counts twice, and so does half a call on X."""
    alleles = re.split("[/|]", call)
    known = [int(index) for index in alleles if index != "."]
    if not known or (len(known) < len(alleles) and not on_x):
        return MISSING
    return known.count(allele) * 2 // len(known)


def _from_text(lines: list[list[str]], chr_set: int | None) -> Iterator[tuple[Site, np.ndarray]]:
    """Each line is CHROM, POS, REF, ALT and a GT per sample."""
    for chromosome, position, ref, alts, *calls in lines:
        for allele, alt in enumerate(alts.split(","), start=1):
            counts = {call: _alt_count(call, allele, canonical(chromosome, chr_set) == "X") for call in set(calls)}
            yield (chromosome, int(position), ref, alt), np.array([counts[call] for call in calls], np.int8)


def by_bcftools(option: str, path: Path, chr_set: int | None = None) -> Calls:
    text = run("bcftools", "query", "-f", r"%CHROM\t%POS\t%REF\t%ALT[\t%GT]\n", path.absolute())
    lines = [line.split("\t") for line in text.splitlines()]
    return run("bcftools", "query", "-l", path.absolute()).splitlines(), list(_from_text(lines, chr_set))


def by_plink2(option: str, path: Path, chr_set: int | None = None) -> Calls:
    options: list[object] = ["--threads", 1, "--memory", 1024, "--allow-extra-chr"]
    options += ["--chr-set", chr_set] if chr_set else []
    if option == "vcf":
        option = "bcf" if path.suffix == ".bcf" else "vcf"
        options += ["--vcf-half-call", "haploid"]
    with tempfile.TemporaryDirectory() as folder:
        run("plink2", f"--{option}", path, *options, "--export", "vcf", "id-paste=iid", "--out", Path(folder, "out"))
        text = Path(folder, "out.vcf").read_text()
    header, *lines = (line.split("\t") for line in text.splitlines() if not line.startswith("##"))
    return header[9:], list(_from_text([[*line[:2], *line[3:5], *line[9:]] for line in lines], chr_set))


def by_pandas_plink(python: Path, option: str, path: Path, chr_set: int | None = None) -> Calls:
    with tempfile.TemporaryDirectory() as folder:
        run(python, "-c", PANDAS_PLINK, path, Path(folder, "calls.npz"))
        with np.load(Path(folder, "calls.npz")) as found:
            alleles = (np.where(found[name] == "0", ".", found[name]).tolist() for name in ("a1", "a0"))
            sites = zip(found["chrom"].tolist(), map(int, found["pos"]), *alleles)
            return found["iid"].tolist(), list(zip(sites, found["calls"]))


def _spelled(site: Site, chr_set: int | None) -> Site:
    """plink2 renames chromosomes, and exports an unknown REF as N."""
    chromosome, position, ref, alt = site
    return canonical(chromosome, chr_set), position, "N" if ref == "." else ref, alt


def difference(ours: Calls, theirs: Calls, chr_set: int | None = None) -> str | None:
    """The first thing that differs, leaving aside the variants that hidemk skips."""
    if ours[0] != theirs[0]:
        return "the samples differ"
    mine, other = ([(_spelled(site, chr_set), row) for site, row in calls[1]] for calls in (ours, theirs))
    other = [(site, row) for site, row in other if site[0] not in ("Y", "MT") and site[1] >= 0]
    if len(mine) != len(other):
        return f"{len(mine):,} variants against {len(other):,}"
    for (site, row), (other_site, other_row) in zip(mine, other):
        if site != other_site:
            return f"variant {site} against {other_site}"
        for sample in np.flatnonzero(row != other_row):
            return f"variant {site}, sample {ours[0][sample]}: {row[sample]} against {other_row[sample]}"
    return None


def simulated_files(folder: Path, seed: int, samples: int = 501, variants: int = 2_000) -> list[tuple[str, Path]]:
    prefix = folder / "cohort"
    cohort = simulate_cohort(samples=samples, variants=variants, missing_rate=0.05, x_chromosome=True, seed=seed)
    write_plink(cohort, prefix, seed)
    for output in (["--make-pgen"], ["--export", "vcf", "bgz"]):
        run("plink2", "--threads", 1, "--memory", 1024, "--bfile", prefix, *output, "--out", prefix)
    vcf, bcf = folder / "cohort.vcf.gz", folder / "cohort.bcf"
    run("bcftools", "view", "-Ob", "-o", bcf, vcf)
    return [("bfile", prefix), ("pfile", prefix), ("vcf", vcf), ("vcf", bcf)]


def check(option: str, path: Path, python: Path | None, chr_set: int | None) -> int:
    """Print a line per tool that reads the format. Gives how many of them disagree."""
    tools: dict[str, Callable[[str, Path, int | None], Calls]] = {"plink2": by_plink2}
    if option == "vcf":
        tools["bcftools"] = by_bcftools
    if option == "bfile" and python:
        tools["pandas-plink"] = partial(by_pandas_plink, python)
    elif option == "bfile":
        print("pandas-plink is skipped: give --pandas-plink-python")
    ours, failures = by_hidemk(option, path, chr_set), 0
    for name, tool in tools.items():
        found = difference(ours, tool(option, path, chr_set), chr_set)
        shape = f"{len(ours[1]):,} variants x {len(ours[0]):,} samples"
        print(f"--{option} {path.name} and {name}: {f'DIFFERENT: {found}' if found else f'identical, {shape}'}")
        failures += found is not None
    return failures


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    formats = {"bfile": "PREFIX", "pfile": "PREFIX", "vcf": "FILE"}
    for option, metavar in formats.items():
        parser.add_argument(f"--{option}", type=Path, action="append", default=[], metavar=metavar)
    parser.add_argument("--chr-set", type=int, metavar="N")
    parser.add_argument("--pandas-plink-python", type=Path, metavar="PYTHON")
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()
    given = [(option, path) for option in formats for path in getattr(options, option)]
    try:
        with tempfile.TemporaryDirectory() as folder:
            files = given or simulated_files(Path(folder), options.seed)
            failures = [check(option, path, options.pandas_plink_python, options.chr_set) for option, path in files]
    except (HidemkError, OSError) as error:
        sys.exit(f"error: {error}")
    sys.exit(any(failures))


if __name__ == "__main__":
    main()
