import numpy as np
import pytest
from sklearn.metrics import adjusted_rand_score

from hidemk_cli import api
from tests.cohort.builders import CHROMOSOMES, MARKERS, drawn, frequencies, sibships, stored
from tests.support import read, write_calls, write_table


@pytest.mark.parametrize(
    ("options", "layout"),
    [
        ({}, {"families": [f"farm{sample // 200}" for sample in range(400)]}),
        ({}, {"families": ["pair", "pair", *map(str, range(1, 399))]}),
        ({"chr": "2"}, {"spacing": 100_000}),
        ({}, {"chromosomes": ["0"] * MARKERS, "spacing": 0}),
        ({}, {"chromosomes": ["1"] * MARKERS, "spacing": 1}),
    ],
    ids=["farms", "one pair", "one chromosome", "no map", "numbered positions"],
)
def test_sibships_are_found_whatever_else_the_files_say(tmp_path, options, layout):
    calls, family = sibships(np.random.default_rng(1), 80, 5)
    knockoffs = drawn(tmp_path, calls, options, **layout)
    assert knockoffs.plan["families_from"] != "none" and adjusted_rand_score(family, knockoffs.samples["FAMILY"]) > 0.95


def test_the_fid_still_groups_those_whom_the_genotypes_do_not(tmp_path):
    rng = np.random.default_rng(2)
    calls, family = sibships(rng, 300, 2)
    kept = np.r_[0:100, 100:600:2]  # 50 pairs of siblings, and 250 unrelated samples in households of five
    households = [f"h{index // 5}" if index >= 100 else "0" for index in range(350)]
    truth = np.r_[family[:100], 1000 + np.arange(100, 350) // 5]
    assert adjusted_rand_score(truth, drawn(tmp_path, calls[:, kept], families=households).samples["FAMILY"]) > 0.95


def test_the_copies_of_relatives_resemble_each_other_as_the_originals_do(tmp_path):
    calls = sibships(np.random.default_rng(3), 200, 2)[0]
    calls = np.hstack([calls, calls[:, :100:2]])
    for values in stored(drawn(tmp_path, calls, {"pcs": 0})):
        centred = values - values.mean(axis=1, keepdims=True)
        siblings = np.corrcoef(centred[:, 100:400:2].ravel(), centred[:, 101:400:2].ravel())[0, 1]
        assert 0.4 < siblings < 0.55 and (values[:, 400:] == values[:, :100:2]).all()


@pytest.mark.parametrize("named", [False, True])
def test_duplicates_with_a_binary_trait_make_no_false_discoveries(tmp_path, named):
    rng, line = np.random.default_rng(4), np.arange(500) // 2
    calls = rng.binomial(2, frequencies(rng), (MARKERS, 250))[:, line]
    prefix = write_calls(tmp_path / "c", calls, CHROMOSOMES, [f"L{each}" for each in line] * named, spacing=700_000)
    traits = {f"Y{number}": rng.integers(2, size=250)[line] for number in range(12)}
    pheno = write_table(tmp_path / "pheno", [f"s{i}" for i in range(500)], **traits)
    options = {"draws": 3, "report": False, "hierarchy": False, "threads": 1}
    api.run(bfile=prefix, pheno=pheno, pheno_name=list(traits), out=tmp_path / "r", **options)
    assert sum(len(read(tmp_path / "r" / name / "discoveries.tsv")) > 0 for name in traits) <= 4


def test_a_farm_and_the_sibships_on_it_are_both_allowed_for(tmp_path):
    rng = np.random.default_rng(5)
    calls, family = sibships(rng, 80, 5)
    knockoffs = drawn(tmp_path, calls, families=[f"farm{each // 20}" for each in family])
    values = 5 * (family // 20) + rng.normal(size=80)[family] + rng.normal(size=400)
    pheno = write_table(tmp_path / "pheno", knockoffs.samples["IID"], Y=values)
    facts = api.info(api.train(knockoffs.folder.path, pheno=pheno, out=tmp_path / "fit", method="marginal"))
    assert facts["traits.1.covariates"].count("FID") == 3 and 0.5 < float(facts["traits.1.family_variance"]) < 1.6
