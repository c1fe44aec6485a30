"""LD clusters, and the joining of those that their neighbours determine."""

import numpy as np
import pytest

from hidemk_cli import api
from hidemk_cli.cohort.packing import pack
from hidemk_cli.knockoffs.clustering import LEAST_UNEXPLAINED, ld_clusters
from hidemk_cli.knockoffs.store import open_knockoffs
from tests.support import write_calls, write_table


def clusters(calls, joined):
    calls = np.array(calls, np.int8)
    return ld_clusters(pack(calls), calls.shape[1], np.ones(len(calls)), 0.5, "average", len(calls) * joined)


def nested(rng, samples, branches=3, frequency=0.1):
    """An old allele, then the younger ones that arose on its haplotypes and between them mark nearly all."""
    chances = [*[frequency] * branches, frequency / 20]
    haplotypes = rng.choice(branches + 2, (2, samples), p=[*chances, 1 - sum(chances)])
    return [(haplotypes <= branches).sum(axis=0), *((haplotypes == each).sum(axis=0) for each in range(branches))]


def unexplained(calls, labels, label):
    """By least squares on the most correlated variants outside."""
    outside, logs = calls[labels != label], []
    for member in calls[labels == label]:
        nearest = np.argsort([-abs(np.corrcoef(member, other)[0, 1]) for other in outside])[:10]
        design = np.column_stack([np.ones(len(member)), *outside[nearest]])
        logs.append(np.log(max(1e-3, (member - design @ np.linalg.lstsq(design, member)[0]).var() / member.var())))
    return np.exp(np.mean(logs))


@pytest.mark.parametrize("seed", range(5))
def test_clusters_are_joined_until_none_is_determined_and_the_others_are_left_alone(seed):
    rng = np.random.default_rng(seed)
    founders = rng.integers(2, size=(4, 12, 9))
    tangled = np.vstack([own[:, rng.integers(9, size=(2, 1000))].sum(axis=1) for own in founders])
    calls = np.vstack([rng.binomial(2, 0.3, (10, 1000)), tangled[tangled.std(axis=1) > 0]])
    plain, joined = clusters(calls, False), clusters(calls, True)
    assert min(unexplained(calls, plain, label) for label in set(plain)) < LEAST_UNEXPLAINED / 2
    assert min(unexplained(calls, joined, label) for label in set(joined)) > LEAST_UNEXPLAINED - 0.02
    assert len(set(zip(plain, joined))) == len(set(plain))
    assert np.bincount(joined)[joined[:10]].tolist() == [1] * 10


def test_a_very_rare_variant_is_not_joined_for_what_else_its_carriers_have():
    calls = np.zeros((6, 1000))
    calls[0, :5], calls[1:, :5] = 1, np.eye(5)
    assert len(set(clusters(calls, True))) == 6


@pytest.mark.parametrize("count", [1, 2, 3])
def test_a_few_variants_in_one_cluster_stay_there(count):
    assert len(set(clusters([np.arange(100) % 3] * count, True))) == 1


def test_a_cause_that_its_neighbours_determine_beats_its_copies_once_joined(tmp_path):
    rng, samples = np.random.default_rng(0), 3000
    calls = np.vstack([nested(rng, samples, 5, 0.07) for _ in range(10)])
    prefix = write_calls(tmp_path / "c", calls, [str(1 + row // 6) for row in range(60)])
    trait = 0.2 * calls[::6].sum(axis=0) + rng.normal(size=samples)
    pheno = write_table(tmp_path / "pheno", [f"s{i}" for i in range(samples)], Y=trait)
    wins = []
    for number, options in enumerate(({"groups": "ld:0.5"}, {})):
        folder = api.knockoffs(bfile=prefix, out=tmp_path / f"k{number}", draws=3, threads=1, **options)
        fit = api.train(
            folder, pheno=pheno, out=tmp_path / f"f{number}", hierarchy=False, merge_crowds=False, threads=1
        )
        table = api.select(api.importance(fit), all=True)
        causal = open_knockoffs(folder).variants["GROUP"][::6].to_list()
        wins.append(table.filter(table["GROUP"].is_in(causal))["WINS"].mean())
    assert wins[0] < 0.6 and wins[1] > 0.9
