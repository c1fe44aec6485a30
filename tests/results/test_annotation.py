import gzip
import re
import shutil
import subprocess
from collections import defaultdict
from pathlib import Path

import numpy as np
import polars as pl
import pytest

from hidemk_cli.errors import InputError
from hidemk_cli.inputs.genes import read_genes
from hidemk_cli.inputs.importance import read_importance
from hidemk_cli.results.annotation import annotate_table

DATA = Path(__file__).parents[3] / "shared/data"
needs_bedtools = pytest.mark.skipif(not shutil.which("bedtools"), reason="bedtools is absent")


def write_bed(path, intervals):
    path.write_text("".join(f"{name}\t{start - 1}\t{end}\t{label}\n" for name, start, end, label in sorted(intervals)))
    return path


def annotate(folder, variants, genes):
    table = pl.DataFrame(variants, schema={"CHROM": pl.String, "POS": pl.Int64}, orient="row")
    return annotate_table(table, read_genes(write_bed(folder / "genes.bed", genes)), source="hits.tsv")


def crowded_genes():
    """Genes that nest, overlap, touch and share ends, with a variant on every base, in no order."""
    rng = np.random.default_rng(0)
    spans = zip(rng.choice(["1", "2"], 80), rng.integers(5, 200, 80), rng.geometric(0.15, 80) - 1)
    genes = [(str(name), start, start + length, f"G{number}") for number, (name, start, length) in enumerate(spans)]
    variants = [(name, position) for name in "123" for position in range(1, 260)]
    return [variants[row] for row in rng.permutation(len(variants))], genes


def slow_annotation(chromosome, position, genes):
    genes = sorted(gene[1:] for gene in genes if gene[0] == chromosome)
    if inside := [name for start, end, name in genes if start <= position <= end]:
        return ",".join(inside), "genic", "0"
    before = [(position - end, name) for _, end, name in genes if end < position]
    after = [(start - position, name) for start, _, name in genes if start > position]
    distances, names = zip(*(min(side, key=lambda gene: gene[0], default=(".", ".")) for side in (before, after)))
    return ",".join(names), "intergenic", ",".join(map(str, distances))


def assert_agrees_with_bedtools(folder, annotated, genes):
    rows = annotated.select("CHROM", "POS", "GENE", "LOCATION", "DISTANCE").rows()
    sites = write_bed(folder / "a.bed", [(row[0], row[1], row[1], number) for number, row in enumerate(rows)])
    command = ["bedtools", "closest", "-D", "ref", "-a", sites, "-b", write_bed(folder / "b.bed", genes)]
    nearest = []
    for side in ("-id", "-iu"):
        nearest.append(defaultdict(set))
        for line in subprocess.run([*command, side], capture_output=True, text=True, check=True).stdout.splitlines():
            *_, number, _, _, _, name, distance = line.split("\t")
            nearest[-1][int(number)].add((name, "." if name == "." else distance.lstrip("-")))
    for number, (_, _, names, location, distances) in enumerate(rows):
        if location == "genic":
            assert {(name, "0") for name in names.split(",")} == nearest[0][number]
        else:
            for side, flank in zip(nearest, zip(names.split(","), distances.split(",")), strict=True):
                assert flank in side[number]
                assert flank[1] != "0"


def test_annotation_equals_the_slow_version(tmp_path):
    variants, genes = crowded_genes()
    assert annotate(tmp_path, variants, genes).rows() == [(*site, *slow_annotation(*site, genes)) for site in variants]


@needs_bedtools
def test_annotation_agrees_with_bedtools(tmp_path):
    variants, genes = crowded_genes()
    assert_agrees_with_bedtools(tmp_path, annotate(tmp_path, variants, genes), genes)


def test_the_gene_before_is_the_one_that_ends_last_and_chromosomes_keep_their_spelling(tmp_path):
    genes = [("1", 10, 100, "OUTER"), ("1", 40, 50, "NESTED")]
    assert annotate(tmp_path, [("chr1", 110), ("chr1", 45)], genes).rows() == [
        ("chr1", 110, "OUTER,.", "intergenic", "10,."),
        ("chr1", 45, "OUTER,NESTED", "genic", "0"),
    ]


def test_a_table_with_no_rows_gives_a_header(tmp_path):
    annotated = annotate(tmp_path, [], [("1", 10, 100, "A")])
    assert (annotated.columns, annotated.height) == (["CHROM", "POS", "GENE", "LOCATION", "DISTANCE"], 0)


def test_no_chromosome_in_common_is_an_error(tmp_path):
    with pytest.raises(InputError, match=r"hits\.tsv"):
        annotate(tmp_path, [("2", 50)], [("1", 10, 100, "A")])


def test_other_species_need_their_number_of_autosomes(tmp_path):
    path = write_bed(tmp_path / "cattle.bed", [("23", 10, 100, "A"), ("25", 10, 100, "B")])
    table = pl.DataFrame({"CHROM": ["23", "25", "29"], "POS": 50})
    assert annotate_table(table, read_genes(path, 29), source="-")["GENE"].to_list() == ["A", "B", ".,."]
    with pytest.raises(InputError, match="--chr-set"):
        annotate_table(table, read_genes(path), source="-")


def test_builds_must_agree_and_an_earlier_gene_column_is_kept(tmp_path):
    path = tmp_path / "genes.gtf"
    path.write_text('#!genome-build GRCh38.p13\n1\tx\tgene\t10\t100\t.\t+\t.\tgene_id "A"; gene_name "A";\n')
    table = pl.DataFrame({"CHROM": ["1"], "POS": [50], "BUILD": ["GRCh38"], "GENE": ["mine"]})
    assert annotate_table(table, read_genes(path), source="-").select("INPUT_GENE", "GENE").row(0) == ("mine", "A")
    with pytest.raises(InputError, match="GRCh37"):
        annotate_table(table.with_columns(BUILD=pl.lit("GRCh37")), read_genes(path), source="-")


@needs_bedtools
@pytest.mark.skipif(not DATA.exists(), reason="the published Alzheimer's scores and RefSeq's genes are absent")
def test_the_alzheimer_variants_get_the_genes_that_bedtools_finds(tmp_path):
    path = DATA / "annotation/RefSeq_GRCh38.protein_coding.gtf.gz"
    annotated = annotate_table(read_importance(DATA / "alzheimer/importance.tsv"), read_genes(path), source="-")
    assert annotated.filter(CHROM="19", POS=44905307).select("GENE", "LOCATION").row(0) == ("TOMM40,APOE", "intergenic")
    with gzip.open(path, "rt") as lines:
        records = [line.split("\t") for line in lines if "\tgene\t" in line]
    genes = [
        (str(int(record[0][3:9])), int(record[3]), int(record[4]), re.search(r'gene_name "(.*?)"', record[8])[1])
        for record in records
        if record[0].startswith("NC_")
    ]
    assert_agrees_with_bedtools(tmp_path, annotated, genes)
