"""Uncertain calls, corrected by their neighbours."""

import numpy as np
import pytest

from hidemk_cli import api
from hidemk_cli.cohort.packing import pack, unpack
from hidemk_cli.cohort.refinement import REFINED, refine_calls
from hidemk_cli.cohort.store import read_originals
from hidemk_cli.knockoffs.store import open_knockoffs
from hidemk_cli.simulation.cohorts import simulate_cohort
from hidemk_cli.simulation.imputing import genotype_chances, unimputed_chances, write_imputed

SAMPLES = 3000


@pytest.fixture(scope="module")
def cohort():
    return simulate_cohort(samples=SAMPLES, variants=300, loci=1, seed=4)


def rounded(cohort, model):
    dosages = np.array([row @ np.arange(3) for row in model(cohort, np.random.default_rng(1))])
    mean = dosages.mean(axis=1)
    quality = (dosages.var(axis=1) / (mean * (1 - mean / 2))).clip(max=1)
    return np.rint(dosages).astype(np.int8), np.array([quality, np.minimum(mean, 2 - mean) / 2])


def refine(calls, quality):
    packed = refine_calls(pack(calls), range(len(calls)), *quality, np.zeros(calls.shape[1]))
    return unpack(packed)[:, : calls.shape[1]]


def left_to_others(true, calls):
    """The mean share of a true genotype that the other variants explain beyond its own calls, less chance."""
    x, y = (rows - rows.mean(axis=1, keepdims=True) for rows in (calls, true))
    y = y / np.linalg.norm(y, axis=1, keepdims=True)
    by_all = ((y @ np.linalg.qr(x.T)[0]) ** 2).sum(axis=1)
    by_own = (x * y).sum(axis=1) ** 2 / (x**2).sum(axis=1).clip(1e-9)
    return (by_all - by_own - (1 - by_all) * len(x) / (x.shape[1] - len(x))).mean()


def test_neighbours_no_longer_know_more_of_a_variant_than_its_own_calls(cohort):
    calls, quality = rounded(cohort, unimputed_chances)
    better = refine(calls, quality)
    assert left_to_others(cohort.genotypes, better) < left_to_others(cohort.genotypes, calls) / 2
    assert (better != cohort.genotypes).mean() < 0.7 * (calls != cohort.genotypes).mean()
    errors = [np.abs(each.mean(axis=1) - cohort.genotypes.mean(axis=1)).mean() for each in (better, calls)]
    assert errors[0] < errors[1]


def test_inbred_lines_gain_no_heterozygotes(cohort):
    inbred = 2 * (cohort.genotypes > 0).astype(np.int8)
    calls = inbred * (np.random.default_rng(0).random(inbred.shape) < 0.7).astype(np.int8)
    better = refine(calls, np.array([np.full(len(calls), 0.6), (inbred.mean(axis=1) / 2).clip(max=0.5)]))
    assert (better != inbred).mean() < (calls != inbred).mean() and not (better == 1).any()


def test_imputed_calls_and_certain_ones_are_left_alone(cohort):
    calls, quality = rounded(cohort, genotype_chances)
    assert (refine(calls, quality) == calls).all()
    calls, quality = rounded(cohort, unimputed_chances)
    quality[0, ::2] = 1
    changed = (refine(calls, quality) != calls).any(axis=1)
    assert changed[1::2].any() and not changed[::2].any()


@pytest.mark.parametrize("samples", [60, SAMPLES])
def test_chance_correlations_correct_nothing(samples):
    calls = np.random.default_rng(0).binomial(2, 0.3, (200, samples)).astype(np.int8)
    assert (refine(calls, np.full((2, 200), 0.4)) == calls).all()


def test_the_order_of_samples_and_the_counted_allele_mean_nothing(cohort):
    (calls, quality), order = rounded(cohort, unimputed_chances), np.random.default_rng(0).permutation(SAMPLES)
    better = refine(calls, quality)
    assert (refine(calls[:, order], quality) == better[:, order]).all()
    assert (2 - refine(2 - calls, quality) != better).mean() < 1e-3


def test_a_folder_holds_the_corrected_calls_and_males_stay_haploid(tmp_path):
    cohort = simulate_cohort(samples=1000, variants=1200, loci=4, x_chromosome=True, seed=2)
    on_x, males = (cohort.variants["CHROM"] == "X").to_numpy(), (cohort.samples["SEX"] == 1).to_numpy()
    chances = np.array(list(unimputed_chances(cohort, np.random.default_rng(0))))
    chances[np.ix_(on_x, males, [1])] = 0
    chances /= chances.sum(axis=2, keepdims=True)
    write_imputed(cohort, tmp_path / "c", np.empty(0), iter(chances), False)
    knockoffs = open_knockoffs(api.knockoffs(bgen=tmp_path / "c.bgen", out=tmp_path / "k", draws=1, copies=1))
    kept = cohort.variants["ID"].is_in(knockoffs.variants["ID"].implode()).to_numpy()
    stored = unpack(read_originals(knockoffs.folder, np.arange(kept.sum())))[:, :1000]
    true, plain = cohort.genotypes[kept], np.rint(chances[kept] @ np.arange(3))
    assert knockoffs.plan["counts"][REFINED] > 300 and not (stored[np.ix_(on_x[kept], males)] == 1).any()
    for rows in (on_x[kept], ~on_x[kept]):
        assert (stored != true)[rows].mean() < 0.85 * (plain != true)[rows].mean()
    np.testing.assert_allclose(knockoffs.variants["ALT_FREQ"], stored.mean(axis=1) / 2, atol=1e-3)
