"""Feed the parsers valid files with seeded damage, and report whatever is neither a result nor a one-line refusal.

    python scripts/fuzz.py [--parser tables|genes|plink|vcf|bgen] [--seconds 600] [--seed 1]

A traceback, a warning, a hang and a crash of the interpreter are failures. A case depends only on the parser, the seed
and its number, so `--case N` repeats it, with its files in a folder that stays.
"""

import argparse
import gzip
import logging
import multiprocessing
import os
import random
import re
import sys
import tempfile
import time
import traceback
import warnings
from collections.abc import Callable, MutableSequence
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from hidemk_cli.errors import HidemkError
from hidemk_cli.inputs.covariates import read_covariates, read_labels
from hidemk_cli.inputs.genes import read_genes
from hidemk_cli.inputs.genotypes import DOSAGE_SCALE, MISSING, open_genotypes
from hidemk_cli.inputs.groups import read_group_file
from hidemk_cli.inputs.importance import read_importance
from hidemk_cli.inputs.ranges import read_ranges
from hidemk_cli.inputs.samples import listed_samples
from hidemk_cli.inputs.traits import TRAIT_TYPES, read_traits
from hidemk_cli.results.bfile import BED_MAGIC, bed_bytes
from hidemk_cli.runtime import log

HANG_SECONDS = 120  # the first VCF case compiles the kernel
CASE, READ, REFUSED, FAILED = range(4)  # places in the tally that a worker shares

WORDS = [
    *(bytes([byte]) for byte in b"\t\n\r ,;\"'#.:/|=-+*^$\\%>{\0\xff\x1f0129"),
    *b"NA nan inf -inf -9 -9.5 1e308 -1e308 1e-320 1e999 1,5 1,000 1e+05 255 65536 4294967296".split(),
    *b"9223372036854775807 -9223372036854775808 99999999999999999999 TRUE case ./. 0/. 0/1/1 1|2 A,C,G".split(),
    *b"IID FID #IID iid SEX #CHROM chrom POS ID GROUP DRAW T0 t1 T9 START END LABEL LINE INFO PR".split(),
    *b"GT DS GP GT:DS".split(),
    *b"X Y MT chr1 23 27 NC_000001.11 gene exon mRNA Parent= ID= gene_id %0A ## ##FASTA track ^.*$ s1".split(),
    *(text.encode() for text in ("", '""', "\ufeff", "\xa0", "\u2028", "\x85", "\u2212", "\u0663", "ß", "Unnamed: 0")),
]
SAMPLES = pl.DataFrame({"FID": list("aabbcc"), "IID": [f"s{number}" for number in range(1, 7)]})
CALLS = np.array([[0, 1, 2, MISSING, 0, 1], [2, 2, 1, 0, 0, 0], [1, 0, 0, 0, MISSING, 2]], np.int8)

MEASUREMENTS = [
    "FID IID y age site\na s1 1 50.5 n\na s2 2 NA s\nb s3 -9 41 e\nb s4 1 38 n\nc s5 2 60 s\nc s6 1 -9 .\n",
    "IID y site\ns1 1.250 A\ns2 950 a\ns3 12.000 1,5\n",
    "#IID y\ns3 0.5\ns1 -1.5\ns2 2e3\ns9 4\n",
    "a s1 0\na s2 1\nb s3 1\nb s4 0\n",
    '# title\n"FID" "IID" "y"\n"1" "a" "s1" TRUE\n"2" "a" "s2" FALSE\n"3" "b" "s3" NA\n',
    'y IID note\n1,5 a_s1 "two\nlines"\n2,5 a_s2 x\n',
]
LISTS = ["a s1\nb s3\n", "s1\ns2\n", "#FID IID\na s2\n"]
GROUPS = ["v1 g1\nv2 g1\nv3 g2\n", "SNP GENE other\nv1 g1 1\nv2 g2 2\n"]
RANGES = ["1 10 200 hidemk:ab12\nchrX 5 5\n", "CHR END START NAME\n2 90 80 a\n23 1e+05 7 b\n"]
SCORES = [
    "#CHROM POS ID REF ALT GROUP T0 T1 T2\n1 10 v1 A C g1 1.5 0 0.2\nX 20 . G T g2 0 1e-3 2\n",
    "CHROM POS T0 T1 DRAW note\n1 10 1 0 1 a\n1 20 0 2 1 b\n1 10 3 0 2 c\n1 20 0 1 2 d\n",
]
GENES = [
    (
        "a.gtf",
        '#!genome-build GRCh38\n1\tx\tgene\t10\t90\t.\t+\t.\tgene_id "G1"; gene_name "A";\n'
        '1\tx\ttranscript\t10\t80\t.\t+\t.\tgene_id "G1"; transcript_id "T1";\n'
        'NC_000023.11\tx\ttranscript\t5\t50\t.\t-\t.\tgene_id "G2"; transcript_id "T2";\n',
    ),
    (
        "exons.gtf",
        'chr1\tx\texon\t10\t20\t.\t+\t.\tgene_id "A"; transcript_id "T1";\n'
        'chr1\tx\tCDS\t40\t60\t.\t+\t0\tgene_id "A"; transcript_id "T1"; gene_name "A";\n',
    ),
    (
        "a.gff3",
        "##gff-version 3\n1\tx\tgene\t10\t90\t.\t+\t.\tID=gene:G1;Name=A%2CB\n"
        "1\tx\tmRNA\t10\t80\t.\t+\t.\tID=t1;Parent=gene:G1\n2\tx\tmRNA\t1\t8\t.\t+\t.\tID=t2;Parent=G2\n"
        "2\tx\texon\t1\t4\t.\t+\t.\tParent=t2\n##FASTA\n>1\nACGT\n",
    ),
    ("a.bed", "track name=x\nchr1\t9\t90\tA\t0\t+\nchrX\t0\t5\t.\t0\t-\n"),
    ("glist-hg19", "1 10 90 A\nX 5 50 B\n"),
    ("genes.csv", "CHR,START,END,GENE\n1,10,90,A\n2,5,50,B\n"),
]
FAM = "a s1 0 0 1 1\na s2 0 0 2 2\nb s3 0 0 NA -9\nb s4 0 0 1 0\nc s5 0 0 2 1\nc s6 0 0 0 2\n"
PSAM = "#IID\tSEX\ty\ns1\t1\t0.5\ns2\t2\t1.5\ns3\tNA\tNA\ns4\t1\t2\ns5\t2\t3\ns6\t1\t4\n"
BIM = "1\tv1\t0\t10\tA\tC\n1\t.\t0\t20\t0\tG\n23\tv3\t0\t5\tT\tG\n"
PVAR = (
    "##reference=GRCh38\n#CHROM\tPOS\tID\tREF\tALT\tINFO\n1\t10\tv1\tC\tA\tPR\n1\t20\t.\tG\tT\t.\nX\t5\tv3\tG\t{}\t.\n"
)
VCF = (
    "##fileformat=VCFv4.2\n##reference=GRCh38\n##contig=<ID=1>\n##contig=<ID=X>\n"
    '##INFO=<ID=PR,Number=0,Type=Flag,Description="">\n##FORMAT=<ID=GT,Number=1,Type=String,Description="">\n'
    '##FORMAT=<ID=DS,Number=A,Type=Float,Description="">\n##FORMAT=<ID=DP,Number=1,Type=Integer,Description="">\n'
    '##FORMAT=<ID=GP,Number=G,Type=Float,Description="">\n'
) + (
    "#CHROM POS ID REF ALT QUAL FILTER INFO FORMAT s1 s2 s3 s4\n1 10 v1 A C . . PR GT 0/0 0|1 ./. 1/1\n"
    "1 20 . G T,C . . . GT:DS:DP 0/2:0,1:9 1|1:1.9,0.1:3 ./.:.:. 0/1\n1 30 v3 A C . . . DS 0.1 1.5e0 . 2\n"
    "X 5 v4 A C . . . GT:DS 1:0.9 0/.:0 0/1:1 .:.\n1 40 v5 A C . . . GP 1,0,0 0.2,0.8 . 0,0.5,0.5\n"
).replace(" ", "\t")


def mutate(data: bytes, rng: random.Random) -> bytes:
    """One to a few changes, each to bytes, to words or to lines."""
    for _ in range(rng.choice((1, 1, 1, 2, 3, 6))):
        unit = rng.choice((rb".", rb"[\w.]+|.", rb"[^\s,;]+|.", rb"[^\n]*\n|.+"))
        parts = re.findall(unit, data, re.DOTALL) or [b""]
        at, other, word = rng.randrange(len(parts)), rng.randrange(len(parts)), rng.choice(WORDS)
        match rng.randrange(12):
            case 0 | 1 | 2:
                parts[at] = word
            case 3 | 4:
                parts.insert(at, word)
            case 5:
                del parts[at]
            case 6:
                del parts[at:]
            case 7:
                parts[at], parts[other] = parts[other], parts[at]
            case 8:
                parts.insert(at, parts[other] * rng.choice((1, 1, 2, 300)))
            case 9:
                parts = [word if part == parts[at] else part for part in parts]
            case 10:
                parts[at] = rng.randbytes(len(parts[at]))
            case 11:
                parts[at] = bytes(byte ^ 1 << rng.randrange(8) for byte in parts[at])
        data = b"".join(parts)[: 1 << 16]
    return data


def damaged(path: Path, data: bytes, rng: random.Random) -> Path:
    """Write a mutant, at times gzipped before or after the damage."""
    pack = partial(gzip.compress, mtime=0)
    chance = rng.random()
    data = mutate(pack(data) if chance < 0.03 else data, rng)
    path.write_bytes(pack(data) if chance > 0.95 else data)
    return path


def fuzz_tables(folder: Path, rng: random.Random) -> None:
    def table(texts: list[str]) -> Path:
        return damaged(folder / "table", rng.choice(texts).replace(" ", rng.choice(" \t,;")).encode(), rng)

    options: dict[str, Any] = {"id_column": rng.choice((None, None, "FID")), "names": rng.choice(((), ("y",)))}
    match rng.randrange(10):
        case 0 | 1:
            for trait in read_traits(table(MEASUREMENTS), SAMPLES, trait_type=rng.choice(TRAIT_TYPES), **options):
                assert trait.values.shape == (len(SAMPLES),) and not np.isinf(trait.values).any()
        case 2 | 3:
            covariates = read_covariates(table(MEASUREMENTS), SAMPLES, categorical=rng.choice(((), ("y",))), **options)
            assert not np.isinf(covariates.independent(np.ones(len(SAMPLES), bool)).values).any()
        case 4:
            assert len(read_labels(table(MEASUREMENTS), SAMPLES)) == len(SAMPLES)
        case 5:
            assert len(listed_samples(table(LISTS), SAMPLES)) == len(SAMPLES)
        case 6:
            assert read_group_file(table(GROUPS))["ID"].is_unique().all()
        case 7:
            assert len(read_ranges(table(RANGES)).contain(pl.Series(["1", "X"]), pl.Series([50, 5]))) == 2
        case _:
            assert read_importance(table(SCORES))["T0"].is_finite().all()


def fuzz_genes(folder: Path, rng: random.Random) -> None:
    name, text = rng.choice(GENES)
    genes = read_genes(damaged(folder / name, text.encode(), rng), rng.choice((None, 19)))
    assert (genes.table["START"] <= genes.table["END"]).all()
    assert not any(column.has_nulls() for column in genes.table)
    genes.check_matches(["1", "X"], "GRCh38", "variants")


@cache
def pgen_bytes(kind: str) -> bytes:
    import pgenlib

    with tempfile.NamedTemporaryFile() as file:
        shape = {"sample_ct": CALLS.shape[1], "variant_ct": len(CALLS), "nonref_flags": False}
        extras = {"dosage_present": kind == "dosages", "allele_ct_limit": 3 if kind == "alleles" else 2}
        with pgenlib.PgenWriter(os.fsencode(file.name), **shape, **extras) as writer:
            writer.append_biallelic_batch(CALLS[:2])
            if kind == "dosages":
                writer.append_dosages(np.array([0, 0.3, 1.5, 2, MISSING, 1], np.float32))
            elif kind == "alleles":
                writer.append_alleles(np.array([0, 0, 0, 1, 0, 2, 1, 2, 2, 2, 1, 1], np.int32), allele_ct=3)
            else:
                writer.append_biallelic(CALLS[2])
        return Path(file.name).read_bytes()


def fuzz_plink(folder: Path, rng: random.Random) -> None:
    if (kind := rng.choice(("bed", "bed", "calls", "dosages", "alleles"))) == "bed":
        files = {"bed": BED_MAGIC + bed_bytes(CALLS), "bim": BIM.encode(), "fam": FAM.encode()}
    else:
        pvar = PVAR.format("T,C" if kind == "alleles" else "T")
        files = {"pgen": pgen_bytes(kind), "pvar": pvar.encode(), "psam": PSAM.encode()}
    victim = rng.choice(list(files))
    for suffix, data in files.items():
        (folder / f"set.{suffix}").write_bytes(mutate(data, rng) if suffix == victim else data)
    read_genotypes(folder, rng, **{"bfile" if kind == "bed" else "pfile": [folder / "set"]})


@cache
def bcf_bytes() -> bytes:
    """Inflated, so that damage reaches the records and not just gzip's checksum."""
    import pysam

    with tempfile.TemporaryDirectory() as folder:
        text, binary = Path(folder, "calls.vcf"), Path(folder, "calls.bcf")
        text.write_text(VCF)
        with pysam.VariantFile(str(text)) as vcf, pysam.VariantFile(str(binary), "wb", header=vcf.header) as bcf:
            for record in vcf:
                bcf.write(record)
        return gzip.decompress(binary.read_bytes())


def fuzz_vcf(folder: Path, rng: random.Random) -> None:
    data = bcf_bytes() if rng.random() < 0.25 else VCF.encode()
    path = folder / "calls"
    if rng.random() < 0.7:
        records = data.index(b"s4\n") + 3
        path.write_bytes(data[:records] + mutate(data[records:], rng))
    else:
        damaged(path, data, rng)
    read_genotypes(folder, rng, vcf=[path])


@cache
def bgen_files(layout: int, compression: str | None) -> dict[str, bytes]:
    from bgen import BgenWriter

    with tempfile.TemporaryDirectory() as folder:
        path, chances = Path(folder, "set.bgen"), np.random.default_rng(0).dirichlet
        with BgenWriter(str(path), len(SAMPLES), SAMPLES["IID"].to_list(), compression, layout) as writer:
            writer.add_variant("a", "v1", "1", 10, ["A", "C"], chances([1] * 3, 6))
            if layout == 2:
                writer.add_variant("b", ".", "1", 20, ["A", "C", "G"], chances([1] * 6, 6), bit_depth=16)
                writer.add_variant("c", "v3", "1", 30, ["A", "C"], chances([1] * 2, 12).reshape(6, 4), phased=True)
                writer.add_variant("d", "v4", "X", 5, ["A", "C"], chances([1] * 2, 6), ploidy=1)
        sample = "ID_1 ID_2 missing sex y\n0 0 0 D B\n" + "".join(f"f s{n} 0 {n % 3} {n % 2}\n" for n in range(1, 7))
        return {"bgen": path.read_bytes(), "bgen.bgi": Path(f"{path}.bgi").read_bytes(), "sample": sample.encode()}


def fuzz_bgen(folder: Path, rng: random.Random) -> None:
    files = bgen_files(*rng.choice(((1, None), (1, "zlib"), (2, None), (2, None), (2, "zlib"), (2, "zstd"))))
    victim = rng.choice(("bgen", "bgen", "bgen", "bgen.bgi", "sample"))
    for suffix, data in files.items():
        (folder / f"set.{suffix}").unlink(missing_ok=True)
        if suffix == victim and rng.random() < 0.5:  # a byte that holds something, with all else in its place
            at = rng.choice([at for at, byte in enumerate(data) if byte or suffix == "bgen"])
            data = data[:at] + rng.randbytes(1) + data[at + 1 :]
        elif suffix == victim:
            data = mutate(data, rng)
        if suffix in ("bgen", victim) or rng.random() < 0.4:
            (folder / f"set.{suffix}").write_bytes(data)
    read_genotypes(folder, rng, bgen=[folder / "set.bgen"], ref_first=rng.random() < 0.5)


def read_genotypes(folder: Path, rng: random.Random, **options: Any) -> None:
    if rng.random() < 0.2:
        options["keep"] = folder / "keep"
        options["keep"].write_text("s4\ns2\n")
    if rng.random() < 0.1:
        options["exclude"] = damaged(folder / "exclude", b"v1\nv9\n", rng)
    genotypes, dosages = open_genotypes(**options), rng.random() < 0.5
    for chunk in genotypes.chunks(dosages):
        assert chunk.values.shape == (len(chunk.variants), len(genotypes.samples))
        assert np.isin(chunk.values, [MISSING, *range(2 * DOSAGE_SCALE + 1 if dosages else 3)]).all()
        assert not any(column.has_nulls() for column in chunk.variants) and np.isfinite(chunk.quality).all()
    if genotypes.pedigree_traits.width:
        read_traits(None, genotypes.samples, pedigree_traits=genotypes.pedigree_traits)


PARSERS: dict[str, Callable[[Path, random.Random], None]] = {
    "tables": fuzz_tables,
    "genes": fuzz_genes,
    "plink": fuzz_plink,
    "vcf": fuzz_vcf,
    "bgen": fuzz_bgen,
}


def run_case(parser: str, seed: int, case: int, folder: Path) -> int:
    """READ or REFUSED; a failure raises."""
    with warnings.catch_warnings(action="error"):
        try:
            PARSERS[parser](folder, random.Random(f"{parser} {seed} {case}"))
        except (HidemkError, OSError) as error:
            assert re.fullmatch(r"[^\r\n]+", str(error)), f"not one line: {str(error)!r}"
            return REFUSED
    return READ


def work(parser: str, seed: int, folder: Path, deadline: float, tally: MutableSequence[int]) -> None:
    log.setLevel(logging.ERROR)
    seen = set()
    while time.time() < deadline:
        try:
            tally[run_case(parser, seed, tally[CASE], folder)] += 1
        except (Exception, pl.exceptions.PanicException) as error:
            tally[FAILED] += 1
            frames = [frame for frame in traceback.extract_tb(error.__traceback__) if "-packages" not in frame.filename]
            if (place := f"{Path(frames[-1].filename).name}:{frames[-1].lineno}") not in seen:
                seen.add(place)
                print(f"{parser}, case {tally[CASE]}: {place}: {repr(error)[:200]}", flush=True)
        tally[CASE] += 1


def supervise(parser: str, seed: int, seconds: float, folder: Path) -> int:
    """Run cases in a process of their own, and a new one after a hang or a crash. Gives the number of failures."""
    context = multiprocessing.get_context("spawn")
    tally, deadline = context.RawArray("q", 4), time.time() + seconds
    while time.time() < deadline:
        worker = context.Process(target=work, args=(parser, seed, folder, deadline, tally), daemon=True)
        worker.start()
        case = None
        while worker.is_alive() and case != tally[CASE]:
            case = tally[CASE]
            worker.join(HANG_SECONDS)
        if worker.exitcode != 0:
            cause = "hang" if worker.is_alive() else f"crash with exit code {worker.exitcode}"
            print(f"{parser}, case {tally[CASE]}: {cause}", flush=True)
            worker.kill()
            worker.join()
            tally[FAILED] += 1
            tally[CASE] += 1
    outcomes = f"{tally[READ]:,} read, {tally[REFUSED]:,} refused, {tally[FAILED]:,} failed"
    print(f"{parser}: {tally[CASE]:,} cases in {seconds:g} s with seed {seed}: {outcomes}", flush=True)
    return tally[FAILED]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--parser", choices=PARSERS, action="append", help="repeat for more (default: all)")
    parser.add_argument("--seconds", type=float, default=600, help="for each parser (default: 600)")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--case", type=int, help="run this case alone, and show its traceback")
    options = parser.parse_args()
    names = options.parser or list(PARSERS)
    with tempfile.TemporaryDirectory() as scratch:
        # Compiled apart and with bounds checks, so that a stray read in the VCF kernel raises.
        os.environ.update(NUMBA_BOUNDSCHECK="1", NUMBA_CACHE_DIR=scratch, POLARS_MAX_THREADS="1")
        if options.case is None:
            sys.exit(sum(supervise(name, options.seed, options.seconds, Path(scratch)) for name in names) > 0)
        for name in names:
            print("files in", folder := Path(tempfile.mkdtemp(prefix=f"fuzz-{name}-")), flush=True)
            print("read" if run_case(name, options.seed, options.case, folder) == READ else "refused")


if __name__ == "__main__":
    main()
