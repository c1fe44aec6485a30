"""Effects, p-values, credible sets, pairs and unresolved loci, against plain answers, plink2 and susieR."""

import shutil
import subprocess

import numpy as np
import polars as pl
import pytest
from scipy import stats

from hidemk_cli import api
from hidemk_cli.models.description import follow_up
from hidemk_cli.models.description.signals import credible_sets
from tests.support import read, write_calls, write_table

N = 1500
NAMES = [f"s{sample}" for sample in range(N)]


def linked_calls(rng, loci=8, size=15, keep=0.85):
    """Each haplotype copies its last allele with the chance `keep`."""
    alleles = rng.random((loci, size, 2, N)) < rng.uniform(0.25, 0.5, (loci, 1, 1, 1))
    for site in range(1, size):
        alleles[:, site] = np.where(rng.random((loci, 2, N)) < keep, alleles[:, site - 1], alleles[:, site])
    return alleles.sum(axis=2).reshape(-1, N)


def analysed(folder, calls, trait, covariate=None, **options):
    prefix = write_calls(folder / "g", calls, [str(1 + row // 15) for row in range(len(calls))])
    options = {"pheno": write_table(folder / "y.tsv", NAMES, Y=trait), "draws": 3, "hierarchy": False} | options
    if covariate is not None:
        options["covar"] = write_table(folder / "c.tsv", NAMES, C=covariate)
    api.run(bfile=prefix, out=folder / "r", threads=1, report=False, pcs="0", families="none", **options)
    return {path.stem: read(path) for path in (folder / "r").glob("*.tsv")}


def rows(table, column="ID"):
    return [int(name[1:]) for name in table[column]]


def least_squares(trait, *columns):
    design = np.column_stack([np.ones(N), *columns])
    beta, (squares,), *_ = np.linalg.lstsq(design, trait)
    se = np.sqrt(np.linalg.inv(design.T @ design).diagonal() * squares / (N - len(beta)))
    return np.array([beta, se, 2 * stats.t.sf(np.abs(beta / se), N - len(beta))])[:, 1:]


@pytest.mark.parametrize("values_at_once", [1 << 25, 2 * N])
def test_single_and_joint_effects_equal_least_squares(tmp_path, monkeypatch, values_at_once):
    monkeypatch.setattr(follow_up, "_VALUES_AT_ONCE", values_at_once)
    rng = np.random.default_rng(1)
    calls = linked_calls(rng)
    calls[50] = 2 - calls[50]
    covariate = calls[3] + rng.normal(size=N)
    trait = 7 * ([0.5, -0.4, 0.4, 0.3, -0.4] @ calls[[3, 11, 50, 80, 100]] + covariate + rng.normal(size=N))
    tables = analysed(tmp_path, calls, trait, covariate)
    single = np.transpose([least_squares(trait, row, covariate)[:, 0] for row in calls])
    np.testing.assert_allclose(
        tables["importance"].select("BETA", "SE", "P").to_numpy().T, single, rtol=0.01, atol=1e-4
    )
    found = tables["discoveries"]
    joint, exact = least_squares(trait, *calls[rows(found)], covariate)[:, :-1], values_at_once > 2 * N
    assert len(found) >= 5 and (found["N"] == N).all()
    np.testing.assert_allclose(found["JOINT_BETA"], joint[0], rtol=1e-3 if exact else 0.02)
    np.testing.assert_allclose(found["JOINT_SE"], joint[1], rtol=1e-3 if exact else 0.02)
    np.testing.assert_allclose(np.log(found["JOINT_P"]), np.log(joint[2]), rtol=2e-3 if exact else 0.05, atol=0.01)
    np.testing.assert_allclose(found["VARIANCE"], joint[0] ** 2 * calls[rows(found)].var(1) / trait.var(), rtol=0.04)


@pytest.mark.skipif(not shutil.which("plink2"), reason="needs plink2")
def test_log_odds_ratios_equal_plink2s_firth(tmp_path):
    rng = np.random.default_rng(2)
    calls, covariate = linked_calls(rng), rng.normal(size=N)
    calls[20], calls[40] = rng.random((2, N)) < 0.012
    trait = (-3.5 + covariate + 1.5 * calls[5] + 0.6 * calls[70] + 3 * calls[20] + rng.logistic(size=N) > 0) * 1
    trait[calls[40] > 0] = 0  # no finite estimate without Firth's penalty
    tables = analysed(tmp_path, calls, trait, covariate)

    def plink2(*more):
        command = "plink2 --bfile g --pheno y.tsv --1 --covar c.tsv --glm firth hide-covar omit-ref cols=+beta --out p"
        write_table(tmp_path / "y.tsv", NAMES, Y=trait)
        (tmp_path / "g.fam").write_text("".join(f"0 {name} 0 0 0 -9\n" for name in NAMES))
        subprocess.run([*command.split(), *more], cwd=tmp_path, check=True, capture_output=True)
        return read(tmp_path / "p.Y.glm.firth")

    theirs, ours = plink2(), tables["importance"]
    assert ((ours["BETA"] - theirs["BETA"]).abs() < 0.1 * theirs["SE"]).all()
    np.testing.assert_allclose(ours["SE"], theirs["SE"], rtol=0.05)
    first, *others = tables["discoveries"].iter_rows(named=True)
    (tmp_path / "others").write_text("\n".join(row["ID"] for row in others))
    joint = plink2("--condition-list", "others").filter(ID=first["ID"]).row(0, named=True)
    assert len(others) >= 2 and (first["JOINT_BETA"], first["JOINT_SE"]) == pytest.approx(
        (joint["BETA"], joint["SE"]), 0.01
    )


@pytest.mark.parametrize(("carriers", "among", "cases"), [(12, 5, 20), (30, 6, 30), (15, 9, 150)])
def test_a_rare_allele_with_few_cases_has_nearly_the_exact_p(tmp_path, carriers, among, cases):
    calls = linked_calls(np.random.default_rng(3), loci=2)
    calls[7], trait = np.arange(N) < carriers, np.zeros(N, int)
    trait[:among] = trait[N - cases + among :] = 1
    row = analysed(tmp_path, calls, trait, draws=1)["importance"].row(7, named=True)
    assert 0.1 < row["P"] / stats.hypergeom.sf(among - 1, N, cases, carriers) < 10
    odds = (among + 0.5) * (N - cases - carriers + among + 0.5) / (carriers - among + 0.5) / (cases - among + 0.5)
    assert row["BETA"] == pytest.approx(np.log(odds), rel=0.01)


@pytest.mark.parametrize("binary", [False, True])
def test_modes_of_inheritance_are_named(tmp_path, binary):
    rng = np.random.default_rng(4)
    calls = linked_calls(rng, keep=0)
    minor = np.where(calls.mean(axis=1, keepdims=True) > 1, 2 - calls, calls)
    calls[35] = 2 - calls[35]
    parts = [0.6 * minor[5], 1.6 * (minor[35] == 2), 1.5 * (minor[65] > 0), 1.2 * (minor[95] == 1)]
    trait = sum(parts) + 0.5 * rng.normal(size=N)
    table = analysed(tmp_path, calls, (trait > np.median(trait)) * 1 if binary else trait)["importance"]
    assert table["KIND"].gather([5, 35, 65, 95]).to_list() == ["additive", "recessive", "dominant", "overdominant"]


def test_each_signal_of_a_group_has_its_own_set_and_perfect_proxies_share_one(tmp_path):
    rng = np.random.default_rng(5)
    calls = linked_calls(rng)
    calls[4] = calls[3]
    trait = [0.8, 0.5, 0.6] @ calls[[3, 12, 50]] + rng.normal(size=N)
    tables = analysed(tmp_path, calls, trait, groups="windows:1000")
    sets = [set(members.split(",")) for members in tables["credible_sets"].filter(pl.col("W") > 5)["CS"]]
    assert sets == [{"v3", "v4"}, {"v12"}, {"v50"}]
    assert tables["discoveries"]["CS_SIZE"][0] == 2
    assert tables["importance"]["PIP"].gather([3, 4, 12, 50]).to_list() == pytest.approx([0.5, 0.5, 1, 1], abs=0.1)


def test_pairs_are_named_with_their_least_squares_effect_and_additive_traits_have_none(tmp_path):
    rng = np.random.default_rng(6)
    calls = linked_calls(rng, keep=0.5)
    additive = [0.5, 0.5, 0.5] @ calls[[5, 50, 80]] + rng.normal(size=N)
    trait = additive + 0.6 * (calls[5] - 0.7) * (calls[80] - 0.7)
    pairs = analysed(tmp_path, calls, trait)["pairs"]
    assert (rows(pairs), rows(pairs, "ID_2")) == ([5], [80])
    expected = least_squares(trait, calls[5] * calls[80], *calls[[5, 50, 80]])[:, 0]
    assert pairs.select("BETA", "SE").row(0) == pytest.approx(expected[:2], rel=0.03)
    assert analysed(tmp_path, calls, additive, force=True)["pairs"].is_empty()


def test_a_significant_locus_that_no_group_can_claim_is_unresolved(tmp_path):
    rng = np.random.default_rng(7)
    calls = linked_calls(rng, keep=0.5)
    calls[20:24] = calls[20]  # as single variants, these cannot beat their copies
    trait = [0.4, 0.5, 0.5, 0.5] @ calls[[20, 50, 80, 110]] + rng.normal(size=N)
    tables = analysed(tmp_path, calls, trait, groups="none", method="marginal", fdr=0.01)
    assert tables["discoveries"].is_empty() and [row // 15 for row in rows(tables["unresolved"])] == [1, 3, 5, 7]
    tables = analysed(tmp_path, calls, trait, groups="none", force=True)
    listed = rows(tables["discoveries"]) + rows(tables["unresolved"])
    assert {50, 80, 110} <= set(rows(tables["discoveries"])) and set(listed) & {20, 21, 22, 23}
    assert len(tables["unresolved"]) <= 1


def test_a_nearly_full_set_is_not_topped_up_with_the_polygenic_background():
    def members(pip):
        samples = np.arange(10), np.zeros(10, int), np.ones(10)
        return np.flatnonzero(credible_sets(samples, pip, pip, np.zeros(len(pip), int), lambda _: 1)).tolist()

    background = np.linspace(0.004, 0.003, 50)
    assert members(np.append(0.93, background)) == [0]
    assert members(np.append([0.93, 0.03], background)) == [0, 1]
    assert len(members(np.append(0.88, background))) > 10
