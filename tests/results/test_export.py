import shutil
import subprocess

import numpy as np
import pytest

from hidemk_cli import api
from hidemk_cli.errors import UsageError


def exported(knockoffs, tmp_path, *formats):
    for format in ("npy", *formats):
        api.export(knockoffs.folder.path, format=format, out=tmp_path / "e")
    assert not any(path.stat().st_mode & 0o077 for path in tmp_path.iterdir())
    return np.load(tmp_path / "e.npy").reshape(-1, 2000)


def output(command, folder):
    return subprocess.run(
        command, shell=True, cwd=folder, check=True, capture_output=True, text=True
    ).stdout.splitlines()


@pytest.mark.skipif(not shutil.which("plink2"), reason="needs plink2")
@pytest.mark.parametrize("source", ["--bfile e", "--vcf e.vcf"])
def test_plink2_reads_originals_and_copies(cohort, knockoffs, tmp_path, source):
    values = exported(knockoffs, tmp_path, "bed", "vcf")
    output(f"plink2 {source} --export Av --out e && plink2 --bfile {cohort} --export Av --out original", tmp_path)
    read_back, original = (np.loadtxt(tmp_path / f"{name}.traw", str, skiprows=1) for name in ("e", "original"))
    np.testing.assert_array_equal(2 - read_back[:, 6:].astype(int), values)
    np.testing.assert_array_equal(read_back[::6], original)
    assert read_back[1, 1] == f"{original[0, 1]}_k1"


@pytest.mark.skipif(not shutil.which("bcftools"), reason="needs bcftools")
def test_bcftools_reads_residual_copies_as_dosages(residual_knockoffs, tmp_path):
    values = exported(residual_knockoffs, tmp_path, "vcf")
    np.testing.assert_allclose(np.loadtxt(output(r"bcftools query -f '[%DS ]\n' e.vcf", tmp_path)), values, atol=1e-5)
    with pytest.raises(UsageError, match="cannot hold"):
        api.export(residual_knockoffs.folder.path, out=tmp_path / "e")
