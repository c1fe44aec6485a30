import gzip

import pytest

from hidemk_cli import limits
from hidemk_cli.errors import LimitError
from hidemk_cli.inputs.genes import read_genes
from hidemk_cli.inputs.genotypes import open_genotypes
from hidemk_cli.inputs.importance import read_importance
from hidemk_cli.inputs.tables import read_table
from hidemk_cli.inputs.traits import read_traits

COLUMNS = "#CHROM\tPOS\tID\tREF\tALT\tQUAL\tFILTER\tINFO\tFORMAT"


def bomb(start, unit, mebibytes):
    """A small gzip file that inflates greatly. It ends in damage, which a reader that stops in time never sees."""
    return gzip.compress(start.encode()) + gzip.compress(unit * ((1 << 20) // len(unit))) * mebibytes + b"damage"


@pytest.mark.parametrize("read", [read_table, read_genes])
def test_a_long_line_in_a_table(write, read):
    with pytest.raises(LimitError, match="line 2: longer than the limit of 16 MiB"):
        read(write(bomb("IID y\n", b"x", 40)))


def test_a_long_line_in_a_vcf(write):
    path = write(bomb(COLUMNS + "\ta\n", b"x", (limits.MAX_LINE_BYTES >> 20) + 20))
    with pytest.raises(LimitError, match="line 2: longer than the limit of 256 MiB"):
        list(open_genotypes(vcf=[path]).chunks())


def test_too_many_samples_in_a_vcf(write):
    with pytest.raises(LimitError, match="5,000,001 samples; the limit is 5,000,000"):
        open_genotypes(vcf=[write(COLUMNS + "\ts" * (limits.MAX_SAMPLES + 1) + "\n")])


def test_too_many_samples_in_a_table(write, samples, monkeypatch):
    monkeypatch.setattr(limits, "MAX_SAMPLES", 2)
    fam = write("f a 0 0 1 1\nf b 0 0 1 2\ng c 0 0 1 1\n", "set.fam")
    with pytest.raises(LimitError, match="3 samples; the limit is 2"):
        read_traits(fam, samples)
    with pytest.raises(LimitError, match=r"set\.fam: 3 samples; the limit is 2"):
        open_genotypes(bfile=[write(b"\x6c\x1b\x01\x00", "set.bed")])


def test_too_many_copies(write):
    def scores(copies):
        return write("#CHROM POS " + " ".join(f"T{copy}" for copy in range(copies + 1)) + "\n")

    assert read_importance(scores(limits.MAX_COPIES)).columns[-1] == "T50"
    with pytest.raises(LimitError, match="51 knockoff copies; the limit is 50"):
        read_importance(scores(limits.MAX_COPIES + 1))


def test_a_table_that_outgrows_the_memory(write, monkeypatch):
    monkeypatch.setenv("SLURM_MEM_PER_NODE", "64")
    with pytest.raises(LimitError, match=r"reading to line .* GiB of memory"):
        read_table(write(bomb("IID y\n", b"a 1234567890123\n", 40)))
