import numpy as np
import polars as pl
import pytest
from threadpoolctl import threadpool_limits

from hidemk_cli.errors import UsageError
from hidemk_cli.simulation.cohorts import simulate_cohort
from hidemk_cli.simulation.traits import TRAIT_KINDS, plant_trait

SAMPLES = 6000
NOISELESS = 1 - 1e-10


@pytest.fixture(scope="module")
def cohort():
    return simulate_cohort(samples=SAMPLES, variants=300, loci=3, seed=1)


def plant(cohort, seed=1, **options):
    return plant_trait(cohort.genotypes, cohort.variants, np.random.default_rng(seed), **options)


def minor_counts(cohort, rows):
    counts = cohort.genotypes[rows].astype(float)
    return np.where(counts.mean(axis=1, keepdims=True) > 1, 2 - counts, counts)


def fit(values, *predictors):
    """Slopes, and the share of the variance that they explain."""
    design = np.vstack([np.ones(len(values)), *predictors]).T
    with threadpool_limits(1):  # BLAS threads spin when the cores are busy
        slopes = np.linalg.lstsq(design, values)[0]
    return slopes[1:], (design @ slopes).var() / values.var()


def test_each_part_explains_its_share(cohort):
    ancestry = np.random.default_rng(0).normal(size=(SAMPLES, 2))
    sex = cohort.samples["SEX"].to_numpy()
    options = {"ancestry": ancestry, "ancestry_share": 0.1, "sex": sex, "sex_share": 0.05, "covariate_share": 0.2}
    trait = plant(cohort, heritability=0.3, **options)
    parts = (cohort.genotypes[trait.causal], ancestry.T, sex, trait.covariate)
    assert [fit(trait.values, part)[1] for part in parts] == pytest.approx([0.3, 0.1, 0.05, 0.2], abs=0.025)
    assert trait.values.var() == pytest.approx(1, abs=0.05)


def test_relatives_correlate_by_the_family_share(cohort):
    trait = plant(cohort, kind="null", families=np.arange(SAMPLES) // 2, family_share=0.3)
    assert np.corrcoef(trait.values[::2], trait.values[1::2])[0, 1] == pytest.approx(0.3, abs=0.05)


def test_a_binary_trait_has_its_prevalence_and_its_heritability_on_the_liability_scale(cohort):
    assert plant(cohort, prevalence=0.1).values.mean() == pytest.approx(0.1, abs=0.015)
    trait = plant(cohort, prevalence=0.5, causal=1, heritability=0.2, min_maf=0.3)
    (counts,) = minor_counts(cohort, trait.causal)
    none, one = (trait.values[counts == count].mean() for count in (0, 1))
    variance = np.log(one * (1 - none) / (none * (1 - one))) ** 2 * counts.var()
    assert set(trait.values) == {0, 1}
    assert variance / (variance + np.pi**2 / 3) == pytest.approx(0.2, abs=0.04)


def test_a_null_trait_has_no_causal_variants(cohort):
    trait = plant(cohort, kind="null")
    assert len(trait.causal) == 0
    assert trait.covariate is None
    assert fit(trait.values, cohort.genotypes[::10])[1] < 0.01


def test_additive_variants_explain_equal_shares_with_both_signs(cohort):
    trait = plant(cohort, heritability=NOISELESS, min_maf=0.1)
    counts = minor_counts(cohort, trait.causal)
    effects = fit(trait.values, counts)[0] * counts.std(axis=1)
    assert np.abs(effects) == pytest.approx([abs(effects[0])] * 8, rel=1e-3)
    assert effects.min() < 0 < effects.max()
    assert counts.mean(axis=1).min() >= 0.2


def test_the_squared_trait_is_the_square_of_a_weighted_burden(cohort):
    trait = plant(cohort, kind="squared", causal=4, heritability=NOISELESS)
    counts = minor_counts(cohort, trait.causal)
    burden = ([-1, 1, 1, 1] / counts.std(axis=1)) @ counts
    assert np.corrcoef(trait.values, burden**2)[0, 1] > 0.99


def test_only_minor_homozygotes_matter_to_a_recessive_trait(cohort):
    trait = plant(cohort, kind="recessive", heritability=NOISELESS)
    assert fit(trait.values, minor_counts(cohort, trait.causal) == 2)[1] > 0.9999


@pytest.mark.parametrize(("kind", "order"), [("epistatic", 2), ("three-way", 3)])
def test_interacting_variants_act_together_and_hardly_alone(cohort, kind, order):
    trait = plant(cohort, kind=kind, causal=order, heritability=NOISELESS, min_maf=0.1)
    counts = minor_counts(cohort, trait.causal)
    assert fit(trait.values, counts)[1] < (1e-6 if order == 2 else 0.15)
    assert fit(trait.values, counts, (counts - counts.mean(axis=1, keepdims=True)).prod(axis=0))[1] > 0.9999
    assert len(plant(cohort, kind=kind, causal=order + 1).causal) == 2 * order


def test_a_threshold_trait_steps_near_the_top_tenth_of_the_burden(cohort):
    trait = plant(cohort, kind="threshold", heritability=NOISELESS)
    burden, above = minor_counts(cohort, trait.causal).sum(axis=0), np.abs(trait.values) > 1
    assert burden[above].min() > burden[~above].max()
    assert 0.04 < above.mean() < 0.2


def test_a_saturating_trait_is_flat_after_the_first_alleles(cohort):
    trait = plant(cohort, kind="saturating", heritability=NOISELESS)
    burden = minor_counts(cohort, trait.causal).sum(axis=0)
    assert np.ptp(trait.values[burden >= np.median(burden)]) < 0.001
    assert np.ptp(trait.values[burden <= burden.min() + 1]) > 1


@pytest.mark.parametrize("kind", ["threshold", "three-way", "saturating"])
@pytest.mark.parametrize("seed", range(3))
def test_a_region_is_short_and_in_low_ld(cohort, kind, seed):
    rows = plant(cohort, seed, kind=kind, causal=3).causal
    assert np.ptp(rows) < 25
    assert cohort.variants["CHROM"][rows].n_unique() == 1
    assert np.abs(np.triu(np.corrcoef(cohort.genotypes[rows]), 1)).max() < 0.3
    assert len(set(plant(cohort, seed, kind=kind, causal=21).causal)) == 21


def test_half_of_a_genes_rare_variants_act_in_one_direction_and_the_rarest_most():
    cohort = simulate_cohort(kind="sequence", samples=2000, variants=300, seed=1)
    genes = np.arange(300) // 50 - 1
    trait = plant(cohort, kind="burden", causal=1, groups=genes, heritability=NOISELESS)
    (gene,) = set(genes[trait.causal])
    rare = np.flatnonzero((genes == gene) & (minor_counts(cohort, slice(None)).mean(axis=1) < 0.01))
    assert gene >= 0
    assert set(trait.causal) < set(rare)
    assert len(trait.causal) == (len(rare) + 1) // 2
    counts = minor_counts(cohort, trait.causal)
    effects = fit(trait.values, counts)[0]
    assert len(set(np.sign(effects))) == 1
    assert np.corrcoef(np.abs(effects), counts.sum(axis=1))[0, 1] < -0.8


def test_a_heritable_covariate_has_variants_that_are_null_given_it(cohort):
    trait = plant(cohort, heritability=0.2, covariate_share=0.2, heritable_covariate=True)
    shared = cohort.genotypes[trait.causal]
    assert fit(trait.covariate, cohort.genotypes)[1] > fit(trait.covariate, shared)[1] + 0.1 > 0.2
    assert (
        fit(trait.values, trait.covariate, cohort.genotypes)[1] < fit(trait.values, trait.covariate, shared)[1] + 0.03
    )


@pytest.mark.parametrize("kind", sorted(set(TRAIT_KINDS) - {"burden"}))
def test_a_lazy_store_of_the_other_alleles_gives_the_same_trait_from_few_rows(cohort, kind):
    read = set()

    class Store:
        shape = cohort.genotypes.shape

        def __getitem__(self, rows):
            read.update(rows)
            return 2 - cohort.genotypes[rows]

    variants = cohort.variants.with_columns(ALT_FREQ=1 - pl.col("ALT_FREQ"))
    lazy = plant_trait(Store(), variants, np.random.default_rng(1), kind=kind, causal=3)
    np.testing.assert_allclose(lazy.values, plant(cohort, kind=kind, causal=3).values)
    assert len(read) <= 75


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"kind": "recesive"}, "nearest: recessive"),
        ({"causal": 0}, "needs causal variants"),
        ({"causal": 301}, "only 300"),
        ({"kind": "threshold", "min_maf": 0.6}, "regions"),
        ({"heritability": 0.6, "covariate_share": 0.4}, "less than 1"),
        ({"prevalence": 1.0}, "prevalence"),
        ({"family_share": 0.1}, "does not differ in family"),
        ({"sex_share": 0.1, "sex": np.ones(SAMPLES)}, "sex does not vary"),
        ({"heritable_covariate": True}, "needs a share"),
        ({"heritable_covariate": True, "heritability": 0.45, "covariate_share": 0.45}, "no room for noise"),
        ({"kind": "burden"}, "needs genes"),
        ({"kind": "burden", "groups": np.zeros(300, int)}, "there are 0"),
    ],
)
def test_impossible_traits_are_refused(cohort, options, message):
    with pytest.raises(UsageError, match=message):
        plant(cohort, **options)
