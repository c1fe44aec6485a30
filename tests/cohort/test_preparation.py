import shutil

import numpy as np
import pytest

from hidemk_cli import api
from hidemk_cli.inputs.genotypes import MISSING, open_genotypes
from tests.cohort.builders import write_vcf
from tests.support import hidemk, inputs


@pytest.mark.parametrize(
    ("keys", "cells", "expected"),
    [
        ("GT:DP", ["0/0:0", "0/0:10", "1/1:0", "0/1:.", "0/1"], [MISSING, 0, MISSING, 1, 1]),
        ("GT:AD:GQ", ["0/0:0,0:0", "0/0:10,0:0", "1/1:0,7:20", "0/0:.:0"], [MISSING, 0, 2, 0]),
        ("GT:AD:DP", ["0/0:0,0:0", "0/0:0,0:4"], [MISSING, 0]),
        ("GT:DP:DS", ["0/1:0:0.9", "0/0:0:."], [1, MISSING]),  # an imputed dosage needs no reads
    ],
)
def test_a_call_with_no_reads_is_missing(tmp_path, keys, cells, expected):
    vcf = write_vcf(tmp_path / "g.vcf", np.array([cells]), keys)
    assert next(open_genotypes(vcf=[vcf]).chunks()).values[0].tolist() == expected


def test_layers_share_one_cohort_and_each_folder_stands_alone(cohort, tmp_path):
    options = "--layers", "ld,none", "--method", "lasso", "--no-report"
    err = hidemk("run", *inputs(cohort), *options, "--out", tmp_path / "r").err
    assert err.count("principal components:") == 1
    first, second = (tmp_path / f"r/knockoffs.{name}" for name in ("ld", "none"))
    assert (first / "originals/000000.npy").samefile(second / "originals/000000.npy")
    shutil.rmtree(first)
    alone = api.knockoffs(bfile=cohort, covar=f"{cohort}.covar", groups="none", out=tmp_path / "alone")
    assert api.info(second) == api.info(alone)
