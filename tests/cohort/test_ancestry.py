import numpy as np
import pytest

from hidemk_cli import api
from tests.cohort.builders import CHROMOSOMES, MARKERS, drawn, last_named, populations, sexed, sibships, write_vcf
from tests.support import hidemk, write_calls, write_table


def explained(knockoffs, labels):
    """The share of the labels' variance that the folder's covariates explain."""
    design = np.column_stack([np.ones(len(labels)), knockoffs.covariates.values])
    indicators = labels[:, None] == np.unique(labels)
    residuals = indicators - design @ np.linalg.lstsq(design, indicators)[0]
    return 1 - residuals.var(axis=0).sum() / indicators.var(axis=0).sum()


@pytest.mark.parametrize(
    "labels",
    [np.arange(4096) // 2048, np.arange(1500) % 37 < 18, np.arange(3000) // 200],
    ids=["sorted", "periodic", "fifteen"],
)
def test_components_find_populations_in_any_order_and_number(tmp_path, labels):
    labels = labels.astype(int)
    knockoffs = drawn(tmp_path, populations(np.random.default_rng(1), labels))
    assert knockoffs.plan["components"] == labels.max() and explained(knockoffs, labels) > 0.7


@pytest.mark.parametrize("option", ["chr", "extract", "exclude"])
def test_components_come_from_the_variants_left_out_too(tmp_path, option):
    labels = np.arange(600) // 300
    calls = populations(np.random.default_rng(2), labels)
    (listed := tmp_path / "ids").write_text(
        " ".join(f"v{row}" for row in range(MARKERS) if (row < 5) == (option == "extract"))
    )
    whole = drawn(tmp_path / "whole", calls)
    part = drawn(tmp_path / "part", calls, {option: "1" if option == "chr" else listed})
    assert len(part.variants) <= 60 and explained(part, labels) > 0.9
    np.testing.assert_array_equal(part.covariates.values, whole.covariates.values)


def test_a_bad_record_that_is_left_out_does_not_stop_the_search(tmp_path):
    labels = np.arange(300) // 150
    cells = np.array(["0/0", "0/1", "1/1"], object)[populations(np.random.default_rng(3), labels)]
    cells[200, 7] = "0/1/1"
    folder = api.knockoffs(
        vcf=write_vcf(tmp_path / "g.vcf", cells, "GT"), chr="1", out=tmp_path / "ko", copies=1, draws=1
    )
    assert api.info(folder)["components"] == "1"


def test_ld_that_runs_the_length_of_a_chromosome_is_no_component(tmp_path):
    """As in an F2 cross."""
    rng = np.random.default_rng(4)
    crossovers = rng.random((2, 8, 60, 500)) < 0.04
    crossovers[:, :, 0] = rng.random((2, 8, 500)) < 0.5
    assert drawn(tmp_path, (crossovers.cumsum(axis=2) % 2).sum(axis=0).reshape(MARKERS, -1)).plan["components"] == 0


@pytest.mark.parametrize("seed", range(4))
def test_shuffling_the_samples_changes_no_component_relative_or_sex(tmp_path, seed):
    rng = np.random.default_rng(seed)
    calls = np.hstack([sibships(rng, 50, 3)[0], populations(rng, np.arange(450) // 150)])
    calls[:, -20:] = calls[:, -40:-20]
    male = rng.random(600) < 0.5
    calls[-60:] = sexed(rng, male)[-60:]
    calls[rng.random(calls.shape) < 0.01] = -9
    order, layout = rng.permutation(600), {"chromosomes": last_named("X")}
    plain = drawn(tmp_path / "plain", calls, **layout)
    mixed = drawn(tmp_path / "mixed", calls[:, order], names=[f"s{sample}" for sample in order], **layout)
    assert plain.plan["components"] == mixed.plan["components"] >= 3
    np.testing.assert_allclose(plain.covariates.values[order], mixed.covariates.values, atol=0.011)
    assert plain.samples["SEX"].gather(order).equals(mixed.samples["SEX"]) and (plain.samples["SEX"] == 2 - male).all()
    one, other = plain.samples["FAMILY"].to_numpy()[order], mixed.samples["FAMILY"].to_numpy()
    assert ((one[:, None] == one) == (other[:, None] == other)).all() and len(set(one)) < 500


def test_the_log_and_the_report_say_when_the_markers_are_too_few(tmp_path):
    rng = np.random.default_rng(5)
    pheno = write_table(tmp_path / "pheno", [f"s{i}" for i in range(600)], Y=rng.normal(size=600))
    calls = populations(rng, np.arange(600) // 200)
    for name, rows in (("few", 30), ("enough", MARKERS)):
        prefix = write_calls(tmp_path / name, calls[:rows], CHROMOSOMES[:rows], spacing=700_000)
        err = hidemk(
            "run",
            "--bfile",
            prefix,
            "--pheno",
            pheno,
            "--method",
            "lasso",
            "--draws",
            1,
            "--out",
            tmp_path / f"{name}.out",
        ).err
        page = (tmp_path / f"{name}.out/report.html").read_text()
        for text in (err, page):
            assert ("relatives were not checked" in text and "--families FILE" in text) == (name == "few")
    assert '<figure id="figure-components">' in page and "with a relative" in page


def test_the_stored_picture_of_the_components_shows_no_individual(tmp_path):
    labels = np.minimum(np.arange(603) // 200, 3)  # the last three samples are outliers
    structure = drawn(tmp_path, populations(np.random.default_rng(6), labels, 0.2)).plan["structure"]
    for density in structure["densities"]:
        counts = np.array(density["counts"])
        assert counts[counts > 0].min() >= 5 and 500 < counts.sum() <= 603
        assert (np.array(density["ranges"]) % 1 == 0).all()
