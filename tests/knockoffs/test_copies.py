import copy

import numpy as np
import pytest

from hidemk_cli import api
from hidemk_cli.cohort import genotype_model
from hidemk_cli.cohort.packing import correlations, pack, pad, unpack
from hidemk_cli.config import KnockoffSettings, Options
from hidemk_cli.errors import ArtifactError
from hidemk_cli.knockoffs import diagnostics
from hidemk_cli.knockoffs.store import open_knockoffs
from hidemk_cli.simulation.cohorts import simulate_cohort
from tests.support import Started, attempt, hidemk, write_calls, write_table


def values(knockoffs, draw=0):
    """(copies + 1, variants, samples), in alleles."""
    stored = knockoffs.read(np.arange(len(knockoffs.variants)), draw)
    return stored[..., : knockoffs.sample_count].transpose(1, 0, 2) / knockoffs.scale


def drawn(tmp_path, calls, name="knockoffs", *, layout=None, **options):
    prefix = write_calls(tmp_path / "calls", calls, **(layout or {}))
    return open_knockoffs(api.knockoffs(bfile=prefix, out=tmp_path / name, threads=1, **{"draws": 1} | options))


@pytest.fixture(scope="module")
def strict_knockoffs(cohort):
    return open_knockoffs(api.knockoffs(bfile=cohort, out=cohort.parent / "strict", strict=True, draws=1, threads=1))


@pytest.mark.parametrize("samples", [1, 63, 64, 1000])
def test_packed_calls_round_trip_and_correlate_as_numpy_says(samples):
    calls = np.random.default_rng(samples).integers(3, size=(40, samples), dtype=np.int8)
    packed = pack(calls)
    np.testing.assert_array_equal(unpack(packed), pad(calls))
    if samples > 1:
        np.testing.assert_allclose(correlations(packed, packed, samples), np.corrcoef(calls), atol=1e-5)


def test_the_genotype_model_equals_a_general_optimiser():
    from scipy.optimize import minimize
    from scipy.special import logsumexp

    rng = np.random.default_rng(0)
    neighbours, covariate = rng.binomial(2, 0.3, (3, 3000)), rng.normal(size=(1, 3000))
    target = np.where(rng.random(3000) < 0.6, neighbours[0], rng.binomial(2, 0.3, 3000))
    design = np.vstack([neighbours, covariate, np.ones(3000)])

    def loss(weights):
        logs = np.arange(3)[:, None] * (weights[:-1] @ design) + [[0], [weights[-1]], [0]]
        return (logsumexp(logs, axis=0) - logs[target, np.arange(3000)]).sum() + weights[:4] @ weights[:4] / 2

    padded = np.append(target, [3] * 8).astype(np.int8)
    model = genotype_model.fit(padded, pad(32 * neighbours.astype(np.int8)), pad(covariate.astype(np.float32)))
    assert loss(model.weights.astype(float)) - minimize(loss, np.zeros(6)).fun < 0.1


@pytest.mark.parametrize("name", ["knockoffs", "residual_knockoffs", "strict_knockoffs"])
def test_copies_match_means_variances_and_covariances(request, name):
    knockoffs = request.getfixturevalue(name)
    original, *copies = values(knockoffs)
    ld, same = np.corrcoef(original), knockoffs.groups[:, None] == knockoffs.groups
    linked, size = ~same & (np.abs(ld) > 0.25), len(original)
    assert linked.sum() > 300
    for one, other in zip(copies, copies[1:] + copies[:1]):
        assert np.sqrt(np.mean(((one - original).mean(axis=1) / original.std(axis=1)) ** 2)) < 2 / 2000**0.5
        assert np.abs(one.var(axis=1) / original.var(axis=1) - 1).mean() < 0.05
        found = np.corrcoef(np.vstack([one, original, other]))[:size]
        for partner in (found[:, :size], found[:, size:-size], found[:, -size:]):
            assert np.abs(partner - ld)[linked].mean() < 0.035
        assert np.abs(found[:, :size] - ld)[same].mean() < 0.03
        assert np.median(found[:, size:-size].diagonal()) < 0.9
    assert name == "residual_knockoffs" or set(np.unique(copies)) == {0, 1, 2}


def test_strict_copies_follow_a_variant_that_is_a_sum_of_weakly_linked_ones(tmp_path):
    rng = np.random.default_rng(1)
    haplotypes = rng.integers(12, size=(2, 3000))
    parts = np.stack([(haplotypes == kind).sum(axis=0) for kind in range(4)])
    total = parts.sum(axis=0)
    decoys = np.where(rng.random((1, 3000)) < 0.6, total, rng.permutation(total)).repeat(20, axis=0)
    calls = np.vstack([total, decoys, parts])
    plain, strict = (
        values(drawn(tmp_path, calls, str(strict), groups="none", strict=strict)) for strict in (False, True)
    )
    assert np.corrcoef(plain[:2, 0])[0, 1] < 0.75 < 0.95 < np.corrcoef(strict[:2, 0])[0, 1]


def test_copies_keep_their_correlation_with_a_covariate(tmp_path):
    rng = np.random.default_rng(2)
    calls = rng.binomial(2, 0.4, (30, 2000))
    covariate = calls[7] + rng.normal(0, 0.7, 2000)
    table = write_table(tmp_path / "covar", [f"s{i}" for i in range(2000)], BMI=covariate)
    found = np.corrcoef(np.vstack([covariate, values(drawn(tmp_path, calls, covar=table))[:, 7]]))[0, 1:]
    assert np.ptp(found) < 0.05 and found[0] > 0.6


def test_very_rare_variants_keep_their_allele_count_on_other_carriers(gene_knockoffs):
    original, *copies = values(gene_knockoffs)
    rare = original.sum(axis=1) <= 10
    assert (original[rare].sum(axis=1) == 1).sum() > 50
    for each in copies:
        np.testing.assert_array_equal(each[rare].sum(axis=1), original[rare].sum(axis=1))
        assert (each[rare] * original[rare]).sum() < 0.3 * original[rare].sum()


def test_frequencies_do_not_drift_along_a_large_group(tmp_path):
    calls = simulate_cohort(kind="sequence", samples=2000, variants=2000, loci=1, seed=5).genotypes
    groups = diagnostics.diagnose(drawn(tmp_path, calls, groups="windows:10000", mac=1))
    assert groups["N_VARIANTS"].to_list() == [2000] and groups["FREQUENCY_Z"][0] < 4


def test_missing_calls_are_drawn_from_their_neighbours(knockoffs, tmp_path):
    truth = values(knockoffs)[0].astype(np.int8)
    gaps = np.random.default_rng(3).random(truth.shape) < 0.05
    filled = values(drawn(tmp_path, np.where(gaps, -9, truth), mac=1))[0]
    np.testing.assert_array_equal(filled[~gaps], truth[~gaps])
    centre = truth.mean(axis=1, keepdims=True)
    assert (
        set(np.unique(filled)) == {0, 1, 2}
        and np.corrcoef((filled - centre)[gaps], (truth - centre)[gaps])[0, 1] > 0.75
    )
    assert (filled - centre)[gaps].var() == pytest.approx((truth - centre)[gaps].var(), rel=0.05)


def test_filters_drop_and_count_variants(tmp_path):
    calls = np.zeros((6, 200), int)
    calls[0, :80], calls[1, :10], calls[2, :11], calls[4], calls[5, :80] = 1, 1, 1, -9, 1
    calls[5, -21:] = -9
    knockoffs = drawn(tmp_path, calls)
    counts = knockoffs.plan["counts"]
    assert knockoffs.variants["ID"].to_list() == ["v0", "v2"]
    assert [counts[f"variants dropped {why}"] for why in ("by --geno", "as monomorphic", "by --mac or --maf")] == [
        2,
        1,
        1,
    ]
    assert drawn(tmp_path, calls, "other", maf=0.1, geno=0.2).variants["ID"].to_list() == ["v0", "v5"]


@pytest.mark.parametrize("given", [True, False])
def test_on_x_each_sex_is_drawn_apart(tmp_path, given):
    cohort = simulate_cohort(samples=1000, variants=400, loci=4, x_chromosome=True, seed=1)
    sex = cohort.samples["SEX"].to_numpy()
    knockoffs = drawn(
        tmp_path, cohort.genotypes, layout={"chromosomes": cohort.variants["CHROM"].to_list(), "sex": sex * given}
    )
    on_x = values(knockoffs)[:, (knockoffs.variants["CONTIG"] == "X").to_numpy()]
    assert (knockoffs.samples["SEX"].to_numpy() == sex).mean() > 0.99 and "hidemk_SEX" in knockoffs.covariates.names
    assert (on_x[1:, :, sex == 1] == 1).mean() < 1e-3 < 0.1 < (on_x[1:, :, sex == 2] == 1).mean()


def test_draws_share_groups_and_originals_but_not_copies(cohort, knockoffs, tmp_path):
    several = open_knockoffs(api.knockoffs(bfile=cohort, out=tmp_path / "draws", draws=2, threads=1))
    np.testing.assert_array_equal(values(several, 0), values(knockoffs))
    assert (values(several, 1)[0] == values(knockoffs)[0]).all() and (
        values(several, 1)[1] != values(knockoffs)[1]
    ).mean() > 0.05


def test_shards_in_any_order_and_at_once_equal_one_job(tmp_path):
    prefix = write_calls(tmp_path / "calls", simulate_cohort(samples=300, variants=5500, seed=2).genotypes)
    command = ["knockoffs", "--bfile", prefix, "--draws", 2, "--out"]
    hidemk(*command, tmp_path / "whole")
    hidemk(*command, tmp_path / "parts", "--shard", "4/4")
    jobs = [Started(*command, tmp_path / "parts", "--shard", f"{index}/4", "--threads", index) for index in (3, 1)]
    assert [job.wait().code for job in jobs] == [0, 0]
    assert "shard 2/4 is missing" in attempt("train", tmp_path / "parts", "--out", tmp_path / "fit").error
    assert "differs in seed" in attempt(*command, tmp_path / "parts", "--shard", "2/4", "--seed", 2).error
    with pytest.raises(ArtifactError):
        open_knockoffs(tmp_path / "parts")
    hidemk(*command, tmp_path / "parts", "--shard", "2/4")
    whole, parts = (open_knockoffs(tmp_path / name) for name in ("whole", "parts"))
    assert len(whole.blocks) >= 4 and whole.folder.identity == parts.folder.identity


def test_diagnose_passes_good_copies_and_flags_bad_ones(knockoffs, gene_knockoffs):
    assert (
        diagnostics.problems(diagnostics.diagnose(knockoffs))
        == diagnostics.problems(diagnostics.diagnose(gene_knockoffs))
        == []
    )
    order = np.random.default_rng(0).permutation(2000)
    faults = {
        "nearly equal": lambda originals: originals,
        "in LD": lambda originals: pack(unpack(originals)[:, order]),
        "in frequency": lambda originals: pack(unpack(originals).clip(0, 1)),
    }
    for expected, fault in faults.items():
        bad = copy.copy(knockoffs)
        bad.drawn = lambda _, block, fault=fault: np.repeat(fault(knockoffs.originals(block))[:, None], 5, axis=1)
        assert any(expected in problem for problem in diagnostics.problems(diagnostics.diagnose(bad)))


def test_ld_holds_across_the_borders_of_blocks(tmp_path, monkeypatch):
    monkeypatch.setattr("hidemk_cli.knockoffs.groups.BLOCK_VARIANTS", 60)
    monkeypatch.setattr("hidemk_cli.knockoffs.groups.BLOCK_MARGIN", 20)
    knockoffs = drawn(tmp_path, simulate_cohort(samples=3000, variants=400, loci=1, seed=6).genotypes, copies=1)
    (original, copy), blocks = values(knockoffs), knockoffs.variants["BLOCK"].to_numpy()
    ld, size = np.corrcoef(original), len(original)
    across = (np.abs(blocks[:, None] - blocks) == 1) & (np.abs(ld) > 0.3)
    assert blocks.max() >= 4 and across.sum() > 100
    found = np.corrcoef(np.vstack([copy, original]))[:size]
    assert max(np.abs(partner - ld)[across].mean() for partner in (found[:, :size], found[:, size:])) < 0.04


@pytest.mark.parametrize(
    ("samples", "variants", "draws"),
    [
        (500, 10_000, 48),
        (500, 4_999, 10),
        (3_000, 10_000, 17),
        (2_000, 50_000, 20),
        (10_000, 1_000, 10),
        (10_000, 15_000, 6),
        (500_000, 4_000, 2),
        (2_000, 500_000, 3),
        (500_000, 800_000, 2),
    ],
)
def test_the_default_number_of_draws_is_as_the_manual_says(samples, variants, draws):
    assert Options((KnockoffSettings,), None, {})[KnockoffSettings].draw_count(samples, variants) == draws
