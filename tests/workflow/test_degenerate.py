"""Degenerate data get a right answer or a clear error."""

import numpy as np
import polars as pl
import pytest

from hidemk_cli import api
from hidemk_cli.errors import InputError
from tests.support import hidemk, read, write_calls, write_table

N = 2000


@pytest.fixture
def trait(cohort):
    return read(f"{cohort}.pheno")["Y"].to_numpy()


@pytest.fixture
def fit(knockoffs, tmp_path):
    def fit(values, covariates=None, **options):
        ids, out = knockoffs.samples["IID"], tmp_path / f"fit{len(list(tmp_path.iterdir()))}"
        covar = covariates and write_table(tmp_path / "covar", ids, **covariates)
        table = api.importance(
            api.train(
                knockoffs.folder.path,
                pheno=write_table(tmp_path / "pheno", ids, Y=values),
                covar=covar,
                out=out,
                threads=1,
                **options,
            )
        )
        assert np.isfinite(table.select(r"^T\d$").to_numpy()).all()
        return table

    return fit


def found(table):
    return set(api.select(table)["GROUP"])


def test_a_trait_that_cannot_be_analysed_is_refused_and_leaves_nothing(fit, trait, tmp_path):
    many = {f"C{index}": column for index, column in enumerate(np.random.default_rng(0).normal(size=(30, N)))}
    for message, values, covariates in (
        ("constant", np.ones(N), None),
        ("separate the cases", (trait > 0) * 1, {"C": trait}),
        ("explain all", trait, {"C": 2 * trait + 1}),
        ("too few", np.where(np.arange(N) < 20, trait, np.nan), many),
    ):
        with pytest.raises(InputError, match=message):
            fit(values, covariates)
    assert not list(tmp_path.glob("fit*"))


@pytest.mark.parametrize("options", [{}, {"method": "group-lasso"}, {"config": "paper", "epochs": 2}])
@pytest.mark.parametrize("cases", [1, 5])
def test_a_handful_of_cases_gives_finite_scores(fit, cases, options):
    assert len(found(fit((np.arange(N) < cases) * 1, **options))) <= 3


def test_scale_and_wild_outliers_change_nothing_that_matters(fit, trait):
    plain = fit(trait)
    assert len(found(plain)) >= 8
    for factor in (1e9, 1e-200, 1e200):
        scaled = fit(trait * factor + 20 * factor)
        assert found(scaled) == found(plain)
        np.testing.assert_allclose(scaled["BETA"] / factor, plain["BETA"], rtol=2e-3)
    assert len(found(fit(np.append(trait[:-3], [1e12, -1e9, 99999]))) & found(plain)) >= 7


def test_a_batch_of_cases_only_does_not_stop_the_rest(fit, trait):
    batch = np.arange(N) < 100
    assert len(found(fit(((trait > 0) | batch) * 1, {"BATCH": batch * 1}))) >= 5


@pytest.mark.parametrize("binary", [False, True])
def test_a_trait_that_is_one_variant_puts_it_first(fit, knockoffs, binary):
    row = int((knockoffs.variants["ALT_FREQ"] - 0.4).abs().arg_min())
    calls = knockoffs.read(np.array([row]))[0, 0, :N]
    table = fit((calls == 2) * 1 if binary else calls + 0.5)
    assert api.select(table, all=True).sort("W")["GROUP"][-1] == knockoffs.variants["GROUP"][row]


def test_variants_made_rare_by_missing_traits_score_nothing(fit, trait):
    table = fit(np.where(np.arange(N) < 60, trait, np.nan))
    dropped = table.filter(pl.col("BETA").is_null())
    assert 5 < len(dropped) < 295 and not dropped.select(r"^T\d$").to_numpy().any()


def test_one_variant_is_too_few_for_one_draw_but_not_for_several(tmp_path):
    calls = np.random.default_rng(0).binomial(2, 0.3, (1, 300))
    pheno = write_table(
        tmp_path / "pheno", [f"s{i}" for i in range(300)], Y=calls[0] + np.random.default_rng(1).normal(size=300)
    )
    command = ["run", "--bfile", write_calls(tmp_path / "c", calls), "--pheno", pheno, "--no-report", "--out"]
    assert "too few groups" in hidemk(*command, tmp_path / "r", "--draws", 1).err
    hidemk(*command, tmp_path / "pooled")
    assert [len(read(tmp_path / name / "discoveries.tsv")) for name in ("r", "pooled")] == [0, 1]


def test_duplicated_samples_make_no_false_discoveries(tmp_path):
    rng, false = np.random.default_rng(2), []
    calls = np.repeat(rng.binomial(2, 0.3, (600, 300)), 2, axis=1)
    prefix = write_calls(tmp_path / "c", calls, [str(1 + row // 30) for row in range(600)])
    traits = {f"Y{number}": np.repeat(rng.normal(size=300), 2) for number in range(10)}
    pheno = write_table(tmp_path / "pheno", [f"s{i}" for i in range(600)], **traits)
    options = {"draws": 3, "report": False, "hierarchy": False, "threads": 1}
    api.run(bfile=prefix, pheno=pheno, pheno_name=list(traits), out=tmp_path / "r", **options)
    false = [len(read(tmp_path / "r" / name / "discoveries.tsv")) > 0 for name in traits]
    assert sum(false) <= 3


def test_an_fid_that_labels_the_cases_is_refused_until_families_are_given(tmp_path):
    cases = np.arange(400) < 200
    prefix = write_calls(
        tmp_path / "c",
        np.random.default_rng(3).binomial(2, 0.3, (20, 400)),
        families=np.where(cases, "case", "control").tolist(),
    )
    pheno = write_table(tmp_path / "pheno", [f"s{i}" for i in range(400)], Y=cases * 1)
    with pytest.raises(InputError, match="--families none"):
        api.train(api.knockoffs(bfile=prefix, out=tmp_path / "ko"), pheno=pheno, out=tmp_path / "fit")
    assert (
        len(
            api.importance(
                api.train(tmp_path / "ko", pheno=pheno, out=tmp_path / "fit", families="none", method="lasso")
            )
        )
        == 20
    )


def test_knockoffs_drawn_given_the_trait_are_refused(cohort, tmp_path):
    folder = api.knockoffs(bfile=cohort, covar=f"{cohort}.pheno", out=tmp_path / "ko", copies=1)
    with pytest.raises(InputError, match="which is the trait"):
        api.train(folder, pheno=f"{cohort}.pheno", out=tmp_path / "fit")
