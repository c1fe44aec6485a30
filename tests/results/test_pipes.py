"""From an importance table through the filter and each format to the tool that reads it."""

import shutil
import subprocess

import numpy as np
import polars as pl
import pytest

from hidemk_cli.results.formats import write_table
from hidemk_cli.selection.discoveries import select_groups

TOOLS = ("bcftools", "bedtools", "plink2")
pytestmark = pytest.mark.skipif(not all(map(shutil.which, TOOLS)), reason=f"one of {TOOLS} is absent")

ROWS = np.arange(60)
# Twenty groups of three variants. In every fourth group the middle variant beats its copies.
IMPORTANCE = pl.DataFrame(
    {
        "CHROM": (1 + ROWS // 30).astype(str),
        "POS": 100 + ROWS % 30,
        "ID": [f"rs{row}" for row in ROWS],
        "REF": "A",
        "ALT": "C",
        "GROUP": (ROWS // 3).astype(str),
        "T0": np.where(ROWS % 12 == 1, 9.0, 1.0),
        **{f"T{copy}": 1.0 for copy in range(1, 6)},
        "PROVISIONAL_REF": "Y",
        "ORIGIN": "0f3a",
    }
)
LEADS = [f"rs{row}" for row in ROWS[ROWS % 12 == 1]]
MEMBERS = [f"rs{row}" for row in ROWS[ROWS % 12 < 3]]
PLINK = "plink2 --pvar cohort.vcf --make-just-pvar --threads 1 --memory 640 --silent --out kept --extract"
KEPT = "&& grep -v '^#' kept.pvar | cut -f 3"


@pytest.mark.parametrize("variants", [False, True])
@pytest.mark.parametrize(
    ("format", "command", "spans_groups"),
    [
        ("vcf", r"bcftools query -f '%ID\n'", False),
        ("vcf", "bedtools intersect -u -a cohort.vcf -b stdin | cut -f 3", False),
        ("bed", "bedtools sort -i stdin | cut -f 4", False),
        ("bed", "bedtools intersect -u -a cohort.vcf -b stdin | cut -f 3", True),
        ("ids", f"{PLINK} /dev/stdin {KEPT}", False),
        ("ranges", f"cat > hits && {PLINK} range hits {KEPT}", True),
    ],
)
def test_each_tool_finds_the_same_discoveries(tmp_path, format, command, spans_groups, variants):
    with (tmp_path / "cohort.vcf").open("wb") as stream:
        write_table(IMPORTANCE, stream, format="vcf")
    pipe = subprocess.PIPE
    with subprocess.Popen(command, shell=True, cwd=tmp_path, stdin=pipe, stdout=pipe, stderr=pipe) as tool:
        write_table(select_groups([IMPORTANCE]).table(variants=variants), tool.stdin, format=format)
        found, errors = tool.communicate()
    assert (tool.returncode, errors) == (0, b"")
    assert found.decode().split() == (MEMBERS if variants or spans_groups else LEADS)
