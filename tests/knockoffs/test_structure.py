"""Groups, principal components and families."""

import numpy as np
import polars as pl
import pytest
from scipy.cluster.hierarchy import fcluster, linkage
from scipy.spatial.distance import squareform
from sklearn.metrics import adjusted_rand_score

from hidemk_cli import api
from hidemk_cli.cohort.packing import pack
from hidemk_cli.errors import InputError, UsageError
from hidemk_cli.knockoffs.groups import BLOCK_MARGIN, Grouping, assign_blocks, label_genes, label_groups
from hidemk_cli.knockoffs.store import open_knockoffs
from hidemk_cli.simulation.cohorts import simulate_cohort
from tests.support import write_calls, write_table


def prepared(tmp_path, cohort, name="knockoffs", families=None, **options):
    prefix = write_calls(tmp_path / "calls", cohort.genotypes, cohort.variants["CHROM"].to_list(), families)
    return open_knockoffs(api.knockoffs(bfile=prefix, out=tmp_path / name, threads=1, copies=1, draws=1, **options))


@pytest.mark.parametrize(
    ("name", "method", "cut"), [("knockoffs", "average", 0.5), ("residual_knockoffs", "single", 0.75)]
)
def test_ld_groups_equal_clustering_of_the_whole_matrix(request, name, method, cut):
    knockoffs = request.getfixturevalue(name)
    distance = 1 - np.abs(np.corrcoef(knockoffs.read(np.arange(300))[:, 0, :2000]))
    expected = fcluster(linkage(squareform(distance, checks=False).clip(0), method), 1 - cut, "distance")
    assert adjusted_rand_score(expected, knockoffs.groups) > 0.99


def test_genes_partition_the_variants():
    variants = pl.DataFrame({"CHROM": "1", "CONTIG": "1", "POS": [50, 100, 250, 400, 401, 150_000]})
    genes = pl.DataFrame({"CHROM": "1", "START": [100, 200], "END": [400, 300], "GENE": ["LONG", "SHORT"]})
    assert label_genes(variants, genes).to_list() == [
        "1:1-99",
        "LONG",
        "SHORT",
        "LONG",
        "1:401-100000",
        "1:100001-200000",
    ]


def test_windows_files_and_none(tmp_path):
    cohort = simulate_cohort(samples=500, variants=6, loci=1, seed=1)
    (listed := tmp_path / "groups.txt").write_text("v0 A\nv5 A\nv1 B\n")
    found = [
        prepared(tmp_path, cohort, str(n), groups=spec, mac=1).groups.tolist()
        for n, spec in enumerate(("windows:2", listed, "none"))
    ]
    assert found == [[0, 0, 1, 1, 2, 2], [0, 1, 2, 3, 4, 0], [0, 1, 2, 3, 4, 5]]
    listed.write_text("rs1 A\n")
    with pytest.raises(InputError, match="lists none of the variants"):
        prepared(tmp_path, cohort, groups=listed)
    with pytest.raises(UsageError, match="needs --genes"):
        prepared(tmp_path, cohort, groups="genes")


@pytest.mark.parametrize("seed", range(10))
def test_blocks_hold_whole_groups_and_only_touch_the_next(seed):
    rng = np.random.default_rng(seed)
    labels = np.repeat(np.arange(400), rng.choice([1, 5, 30, 2000], 400, p=[0.4, 0.4, 0.19, 0.01]))
    labels = labels[np.argsort(np.arange(len(labels)) + rng.normal(0, 40, len(labels)))]
    groups = np.argsort(np.argsort(np.unique(labels, return_index=True)[1]))[labels]
    blocks = assign_blocks(groups, [range(len(groups))])
    assert len(set(zip(groups, blocks))) == 400 and set(blocks) == set(range(blocks.max() + 1))
    for block in range(blocks.max() - 1):
        assert np.flatnonzero(blocks == block + 2)[0] - np.flatnonzero(blocks == block)[-1] >= BLOCK_MARGIN


def test_components_find_populations_and_never_a_locus(tmp_path):
    mixed = simulate_cohort(samples=1500, variants=2000, loci=20, populations=2, seed=3)
    knockoffs = prepared(tmp_path, mixed)
    assert knockoffs.covariates.names == ["hidemk_PC1"]
    assert abs(np.corrcoef(knockoffs.covariates.values[:, 0], mixed.ancestry)[0, 1]) > 0.95
    assert [prepared(tmp_path, mixed, f"pcs{count}", pcs=count).plan["components"] for count in (0, 3)] == [0, 3]
    assert (
        prepared(tmp_path, simulate_cohort(samples=1500, variants=2000, loci=20, seed=3), "one").plan["components"] == 0
    )
    assert (
        prepared(tmp_path, simulate_cohort(samples=1500, variants=600, loci=1, seed=3), "locus", pcs=2).plan[
            "components"
        ]
        == 0
    )


def test_families_come_from_the_fid_the_genotypes_or_a_file(tmp_path):
    cohort = simulate_cohort(samples=600, variants=4000, loci=22, family_size=6, seed=4)
    labels = [f"f{family}" for family in cohort.families]
    listed = write_table(tmp_path / "families", [f"s{i}" for i in range(600)], FAMILY=labels)
    by_fid, inferred = prepared(tmp_path, cohort, "fid", labels), prepared(tmp_path, cohort, "inferred")
    by_file = open_knockoffs(
        api.knockoffs(bfile=tmp_path / "calls", out=tmp_path / "file", copies=1, draws=1, families=listed)
    )
    for knockoffs, origin, least in (
        (by_fid, "genotypes and FID", 0.97),
        (inferred, "genotypes", 0.85),
        (by_file, "file", 1),
    ):
        assert knockoffs.plan["families_from"] == origin
        assert adjusted_rand_score(cohort.families, knockoffs.samples["FAMILY"]) >= least


def test_poorly_imputed_proxies_share_a_group():
    rng = np.random.default_rng(0)
    true = rng.binomial(2, 0.4, 4000)
    calls = pack(np.array([np.where(rng.random(4000) < 0.6, true, rng.permutation(true)) for _ in range(2)], np.int8))
    variants = pl.DataFrame({"CHROM": "1", "CONTIG": "1", "POS": [1, 2]})
    for table, count in ((variants, 2), (variants.with_columns(INFO=0.36), 1)):
        assert label_groups(Grouping("ld", 0.5), table, calls.__getitem__, 4000, "average", 1).n_unique() == count
