import numpy as np
import polars as pl
import pytest

from hidemk_cli import api
from hidemk_cli.simulation.calibration import judge, summarize
from tests.cohort.builders import drawn, populations


def test_a_discovery_is_judged_by_its_group():
    table = pl.DataFrame(
        {"CHROM": "1", "POS": range(1, 7), "ID": list("abcdef"), "REF": "A", "ALT": "G", "GROUP": list("AABCDE")}
    )
    table = table.with_columns(T0=pl.Series([9.0, 0, 8, 7, 6, 0]), **{f"T{copy}": 0.0 for copy in range(1, 6)})
    assert judge([table], np.array([1, 2, 5]), [0.1]) == [{"FDR": 0.5, "POWER": pytest.approx(2 / 3), "DISCOVERIES": 4}]


def test_standard_errors_are_over_traits():
    outcomes = pl.DataFrame({"KEY": "k", "FDR": [0.0, 0.2], "POWER": [1.0, 1.0], "DISCOVERIES": [3, 4]})
    assert summarize(outcomes, "KEY").row(0) == ("k", 2, 0.1, 0.1, 1.0, 0.0, 3.5)


def test_the_fdr_holds_on_x_with_a_trait_that_differs_by_sex(tmp_path):
    prefix = api.simulate(out=tmp_path / "c", samples=2000, variants=400, loci=2, x_chromosome=True)
    folder = api.knockoffs(bfile=prefix, out=tmp_path / "ko", draws=2, threads=1)
    summary = api.calibrate(
        folder, traits=30, sex_share=0.3, fdr=[0.1, 0.3], hierarchy=False, pair_variants=0, threads=1
    )
    assert summary["TARGET"].to_list() == [0.1, 0.3] and (summary["POWER"] > 0.8).all()
    assert (summary["FDR"] <= summary["TARGET"] + 3 * summary["FDR_SE"]).all()


def test_calibrate_fails_where_ancestry_is_ignored_and_passes_by_default(tmp_path):
    calls = populations(np.random.default_rng(1), np.arange(2000) // 1000)
    options = {"traits": 20, "causal": 4, "ancestry_share": 0.3, "hierarchy": False, "pair_variants": 0, "threads": 1}
    ignored, default = (
        api.calibrate(drawn(tmp_path / str(pcs), calls, {"pcs": pcs, "copies": 5}).folder.path, **options).row(
            0, named=True
        )
        for pcs in (0, "auto")
    )
    assert ignored["FDR"] - 2 * ignored["FDR_SE"] > 0.1 > default["FDR"] - 2 * default["FDR_SE"]
