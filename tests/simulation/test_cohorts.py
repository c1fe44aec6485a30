import numpy as np
import polars as pl
import pytest

from hidemk_cli.errors import LimitError, UsageError
from hidemk_cli.simulation.cohorts import COHORT_KINDS, simulate_cohort


def minor_counts(cohort):
    totals = cohort.genotypes.sum(axis=1)
    return np.minimum(totals, 2 * cohort.genotypes.shape[1] - totals)


@pytest.mark.parametrize("kind", COHORT_KINDS)
@pytest.mark.parametrize(("variants", "family_size"), [(1, 1), (61, 1), (61, 3)])
def test_every_variant_asked_for_is_there_and_varies(kind, variants, family_size):
    cohort = simulate_cohort(kind=kind, samples=200, variants=variants, family_size=family_size, seed=1)
    assert cohort.genotypes.shape == (variants, 200)
    assert cohort.genotypes.dtype == np.int8
    assert set(np.unique(cohort.genotypes)) <= {0, 1, 2}
    assert cohort.genotypes.std(axis=1).min() > 0
    assert cohort.variants["ID"].n_unique() == variants
    assert (cohort.variants["REF"] != cohort.variants["ALT"]).all()
    np.testing.assert_allclose(cohort.variants["ALT_FREQ"], cohort.genotypes.mean(axis=1) / 2)


def test_the_seed_decides_the_cohort():
    first, again, other = (simulate_cohort(samples=50, variants=20, seed=seed) for seed in (1, 1, 2))
    assert np.array_equal(first.genotypes, again.genotypes)
    assert first.variants.equals(again.variants)
    assert not np.array_equal(first.genotypes, other.genotypes)


def test_array_variants_are_common_and_their_ld_decays_with_distance():
    cohort = simulate_cohort(samples=1000, variants=800, seed=1)
    positions = cohort.variants["POS"].to_numpy()
    distance, r2 = positions - positions[:, None], np.corrcoef(cohort.genotypes) ** 2
    near, middle, far = (r2[(distance > low) & (distance < 10 * low)].mean() for low in (1e3, 2e4, 5e5))
    assert near > 0.1 > middle > 0.01 > far
    assert minor_counts(cohort).min() >= 20
    assert np.diff(positions).mean() == pytest.approx(2500, rel=0.05)


def test_sequence_variants_are_mostly_rare_and_keep_to_their_haplotypes():
    cohort = simulate_cohort(kind="sequence", samples=2000, variants=2000, seed=1)
    counts = minor_counts(cohort)
    assert (counts < 40).mean() > 0.6
    assert (counts == 1).mean() > 0.15
    assert np.ptp(cohort.variants["POS"].to_numpy()) < 200_000
    rare = cohort.genotypes[(counts > 3) & (counts < 20)]
    assert (np.triu(np.corrcoef(rare), 1).max(axis=1) > 0.5).mean() > 0.2


def test_pruned_variants_are_neither_very_rare_nor_tightly_linked():
    cohort = simulate_cohort(kind="pruned", samples=2000, variants=150, seed=1)
    assert minor_counts(cohort).min() > 10
    assert 0.5 < np.abs(np.triu(np.corrcoef(cohort.genotypes), 1)).max() <= 0.7501


def test_loci_are_far_apart_and_in_genome_order():
    variants = simulate_cohort(samples=50, variants=60, loci=30, seed=1).variants
    assert variants.equals(variants.sort(pl.col("CHROM").cast(int), "POS"))
    assert variants["CHROM"].n_unique() == 22
    gaps = variants.select(pl.col("POS").diff().over("CHROM")).to_series()[2::2].drop_nulls()
    assert len(gaps) == 8
    assert gaps.min() >= 10_000_000


@pytest.mark.parametrize("kind", ["array", "sequence"])
def test_populations_have_an_fst_near_a_tenth(kind):
    cohort = simulate_cohort(kind=kind, samples=400, variants=1200, loci=12, populations=2, seed=1)
    one, two = (cohort.genotypes[:, cohort.ancestry == number].mean(axis=1) / 2 for number in (0, 1))
    assert 0.06 < np.sum((one - two) ** 2) / np.sum(one * (1 - two) + two * (1 - one)) < 0.15


def test_siblings_share_half_of_their_genome():
    cohort = simulate_cohort(samples=600, variants=300, loci=10, family_size=2, seed=1)
    centred = cohort.genotypes - cohort.genotypes.mean(axis=1, keepdims=True)
    neighbours = (centred[:, :-1] * centred[:, 1:]).mean(axis=0) / centred.var()
    siblings = np.diff(cohort.families) == 0
    assert neighbours[siblings].mean() == pytest.approx(0.5, abs=0.06)
    assert neighbours[~siblings].mean() == pytest.approx(0, abs=0.06)
    assert cohort.samples["FID"].rle_id().to_list() == cohort.families.tolist()


@pytest.mark.parametrize("family_size", [1, 4])
def test_only_males_on_x_are_never_heterozygous(family_size):
    cohort = simulate_cohort(samples=200, variants=80, family_size=family_size, x_chromosome=True, seed=1)
    on_x, males = (cohort.variants["CHROM"] == "X").to_numpy(), (cohort.samples["SEX"] == 1).to_numpy()
    heterozygous = cohort.genotypes == 1
    assert on_x[-1]
    assert not heterozygous[on_x][:, males].any()
    assert heterozygous[on_x][:, ~males].any()
    assert heterozygous[~on_x][:, males].any()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"kind": "arary"}, "nearest: array"),
        ({"samples": 1}, "samples"),
        ({"variants": 0}, "variants"),
        ({"loci": 11}, "loci"),
        ({"family_size": 0}, "family size"),
        ({"populations": 3, "family_size": 10}, "populations"),
        ({"missing_rate": 1.5}, "missing rate"),
        ({"kind": "pruned", "samples": 5}, "too few"),
    ],
)
def test_impossible_cohorts_are_refused(options, message):
    with pytest.raises(UsageError, match=message):
        simulate_cohort(**{"samples": 20, "variants": 10, "seed": 1} | options)


def test_a_cohort_too_large_for_memory_is_refused():
    with pytest.raises(LimitError, match="memory"):
        simulate_cohort(samples=5_000_000, variants=1_600_000, seed=1)
