import logging
from pathlib import Path

import numpy as np
import polars as pl
import pytest

from hidemk_cli.errors import InputError, UsageError
from hidemk_cli.inputs.importance import read_importance
from hidemk_cli.selection.discoveries import select_groups

ALZHEIMER = Path(__file__).parents[3] / "shared/data/alzheimer/importance.tsv"
CONTRACT = ["CHROM", "POS", "ID", "REF", "ALT", "GROUP", "START", "END", "N_VARIANTS", "KAPPA", "TAU", "W", "Q"]


def importance(originals, groups=None, *, copies=5, knockoff=1.0, **columns):
    """Variants v1, v2, ... at positions 100, 200, ..., whose copies all score `knockoff`."""
    numbers = range(1, len(originals) + 1)
    ids = [f"v{number}" for number in numbers]
    variants = {"CHROM": "1", "POS": [100 * number for number in numbers], "ID": ids, "REF": "A", "ALT": "C"}
    scores = {"T0": np.array(originals, float)} | {f"T{copy + 1}": knockoff for copy in range(copies)}
    return pl.DataFrame(variants | {"GROUP": list(groups or ids)} | scores | columns)


@pytest.fixture
def messages(caplog, monkeypatch):
    monkeypatch.setattr(logging.getLogger("hidemk"), "propagate", True)
    caplog.set_level(logging.INFO, "hidemk")
    return caplog


def test_a_discovery_is_a_group_led_by_its_best_variant(messages):
    selection = select_groups([importance([2, 7, -9, 0, 3], "abacb", BETA=list("pqrst"))])
    assert selection.table().columns == [*CONTRACT, "BETA", "WINS"]
    assert selection.table().rows() == [
        ("1", 200, "v2", "A", "C", "b", 200, 500, 2, 0, 8, 8, 0.1, "q", 1),
        ("1", 300, "v3", "A", "C", "a", 100, 300, 2, 0, 9, 9, 0.1, "r", 1),
    ]
    assert selection.thresholds == [8]
    assert "2 discoveries among 3 groups" in messages.text
    assert selection.table(variants=True)["ID"].to_list() == ["v1", "v2", "v3", "v5"]
    assert selection.table(everything=True).select("GROUP", "KAPPA", "W", "Q", "SELECTED").row(2) == (
        "c",
        1,
        0,
        1,
        False,
    )
    assert selection.table(everything=True, variants=True)["SELECTED"].to_list() == [True, True, True, False, True]


def test_rows_come_in_genome_order():
    table = importance([5] * 5, CHROM=["chrX", "chr10", "chr2", "chr2", "chr1"], POS=[1, 2, 40, 4, 5])
    assert select_groups([table]).table()["ID"].to_list() == ["v5", "v4", "v3", "v2", "v1"]


def test_chromosomes_past_22_keep_their_order():
    table = importance([5] * 5, CHROM=["25", "29", "23", "X", "24"])
    assert select_groups([table]).table()["CHROM"].to_list() == ["23", "24", "25", "29", "X"]


def test_columns_that_clash_are_kept_under_another_name():
    found = select_groups([importance([5, 5], Q="theirs", INPUT_Q="older", END="x")]).table()
    assert found.select("Q", "INPUT_INPUT_Q", "INPUT_Q", "END", "INPUT_END").row(0) == (
        0.1,
        "theirs",
        "older",
        100,
        "x",
    )


def test_no_discoveries_give_a_header_and_the_reason(messages):
    selection = select_groups([importance([5, 5, 5, 5], copies=1)])
    assert (selection.table().columns, selection.table().height, selection.thresholds) == (
        [*CONTRACT, "WINS"],
        0,
        [np.inf],
    )
    assert "the smallest q reached is 0.25" in messages.text
    assert "at least 10 discoveries, and there are only 4 groups" in messages.text


def test_a_table_with_no_rows_gives_a_header():
    assert select_groups([importance([5]).clear()]).table(everything=True).columns == [*CONTRACT, "SELECTED", "WINS"]


def test_layers_select_the_variants_that_pass_in_all():
    fine = importance([9, 0, 9, 9, 9, 9], copies=5)
    coarse = importance([3, 8, 4, 5, 0, 0], "aabbcc", copies=1, CHROM="chr1").reverse()
    selection = select_groups([fine, coarse], fdr=[0.1, 0.5], names=["ld", "genes"])
    assert selection.table(0).columns == [*CONTRACT, "GROUP_ld", "GROUP_genes", "WINS"]
    assert selection.table(0).select("ID", "GROUP_genes").rows() == [("v1", "a"), ("v3", "b"), ("v4", "b")]
    # v2 has the highest score of its gene, but it fails in the fine layer.
    assert selection.table(1).select("ID", "GROUP", "Q").rows() == [("v1", "a", 0.5), ("v4", "b", 0.5)]
    assert selection.table(1, variants=True)["ID"].to_list() == ["v1", "v3", "v4"]
    assert selection.table(1, everything=True)["SELECTED"].to_list() == [True, True, False]


def test_one_layer_that_misses_its_target_leaves_no_discovery(messages):
    selection = select_groups([importance([9] * 4), importance([9] * 4, "aaaa")])
    assert (selection.table().height, selection.thresholds) == (0, [np.inf, np.inf])
    assert "layer2: no discoveries at an FDR of 0.1; the smallest q reached is 0.2 in this layer alone" in messages.text


def test_layers_match_variants_that_share_a_position():
    table = importance([9, 0, 9], POS=100, ALT=["C", "G", "T"])
    assert select_groups([table, table[[1, 2, 0]]]).table(1)["ALT"].to_list() == ["C", "T"]


@pytest.mark.parametrize(("winners", "found"), [(19, 0), (20, 20)])
def test_guarantee_divides_each_target_by_its_own_constant(winners, found):
    selection = select_groups([importance([5] * winners, copies=m) for m in (1, 5)], guarantee=True)
    assert selection.targets == [0.1 / 1.93, 0.1 / 2.64]
    assert selection.table().height == found


def test_the_guarantee_combines_draws_by_e_values():
    draws = [
        importance([9, 9, 9, 9, 9, 1], DRAW=1, KIND="first"),
        importance([9, 9, 9, 11, 1, 1], DRAW=2, KIND="second").reverse(),
    ]
    found = select_groups([pl.concat(draws)], guarantee=True).table(everything=True)
    assert found.columns == [*CONTRACT, "E_VALUE", "SELECTED", "KIND", "WINS"]
    assert found["E_VALUE"].to_list() == [30, 30, 30, 30, 15, 0]
    assert found["Q"].to_list() == pytest.approx([0.05] * 4 + [0.08, 1])
    assert found["SELECTED"].to_list() == [True] * 5 + [False]
    assert found.select("TAU", "KIND").row(3) == (9, "second")


def test_draws_in_columns_or_in_rows_are_pooled_and_find_a_lone_signal():
    draws = [importance([9, 1, 0], DRAW=1), importance([5, 2, 0], DRAW=2)]
    wide = draws[0].drop("DRAW").hstack(draws[1].select(pl.col(r"^T\d$").name.suffix("_2")))
    found = select_groups([wide]).table(everything=True)
    assert found.select("W", "Q", "WINS").rows() == [(6, 0.1, 1), (0.5, pytest.approx(8 / 33 / 2), 0.5), (0, 1, 0)]
    assert found.equals(select_groups([pl.concat(draws)]).table(everything=True))
    assert select_groups([wide.head(1)]).table().height == 1


def test_credible_sets_lead_their_groups_and_have_rows_of_their_own():
    table = importance([9, 1, 1, 1, 9], "aaaab", PIP=[0.3, 0.68, 0.01, 0.99, 1], SIGNAL=[1, 1, None, 2, 1])
    selection = select_groups([table])
    assert selection.table().select("ID", "CS", "CS_SIZE", "END").rows() == [
        ("v2", "v2,v1", 2, 400),
        ("v5", "v5", 1, 500),
    ]
    sets = selection.table(sets=True).select("CS", "START", "END")
    assert sets.rows() == [("v2,v1", 100, 200), ("v4", 400, 400), ("v5", 500, 500)]
    assert selection.table(sets=True, variants=True)["ID"].to_list() == ["v1", "v2", "v4", "v5"]
    assert selection.table(variants=True)["PIP"].equals(table["PIP"])
    with pytest.raises(UsageError, match="train again"):
        select_groups([table.drop("PIP")]).table(sets=True)


def test_sets_survive_a_spreadsheet_with_decimal_commas_and_other_case(tmp_path):
    (path := tmp_path / "t.csv").write_text(
        "chrom;pos;id;group;t0;t1;pip;signal\n1;5;a;g;9;1;0,3;1,0\n1;6;b;g;1;1;0,7;1\n"
    )
    assert select_groups([read_importance(path)]).table(everything=True)["CS"].to_list() == ["b,a"]


def test_one_draw_is_the_plain_filter():
    assert select_groups([importance([5, 5], DRAW=3)]).table().equals(select_groups([importance([5, 5])]).table())


PLAIN = importance([5, 5])
REDRAWN = pl.concat([importance([5, 5], DRAW=draw) for draw in (1, 2)])


@pytest.mark.parametrize(
    ("tables", "options", "error", "message"),
    [
        ([PLAIN, importance([5])], {}, InputError, "b.tsv: has 1 variants and a.tsv has 2"),
        ([PLAIN, importance([5, 5], ALT=["C", "G"])], {}, InputError, "b.tsv: has '1 200 v2 A G' where a.tsv has"),
        ([PLAIN, PLAIN], {"fdr": [0.1] * 3}, UsageError, "3 targets for 2"),
        ([PLAIN], {"fdr": [0.1] * 2}, UsageError, "2 targets for 1"),
        ([PLAIN], {"fdr": [float("nan")]}, UsageError, "between 0 and 1"),
        ([PLAIN, PLAIN], {"names": ["ld", "ld"]}, UsageError, "name of its own"),
        ([REDRAWN.head(3)], {}, InputError, "a.tsv, draw 2: has 1 variants and draw 1 has 2"),
        ([REDRAWN.with_columns(GROUP=pl.Series(list("abaa")))], {}, InputError, "share their variants and groups"),
        ([importance([5, 5], "aa", CHROM=["1", "2"])], {}, InputError, "GROUP a is on several chromosomes"),
        ([importance([5, np.nan])], {}, InputError, "a.tsv: a score is missing"),
    ],
)
def test_errors_name_the_cause(tables, options, error, message):
    with pytest.raises(error, match=message):
        select_groups(tables, sources=["a.tsv", "b.tsv"][: len(tables)], **options)


def test_a_layer_that_does_not_exist_is_an_error():
    with pytest.raises(UsageError, match="no layer 2"):
        select_groups([PLAIN]).table(1)


@pytest.mark.skipif(not ALZHEIMER.exists(), reason="the published Alzheimer's scores are absent")
def test_the_published_scores_give_the_published_counts():
    table = read_importance(ALZHEIMER)
    found = [select_groups([table], fdr=[target]).table() for target in (0.05, 0.1, 0.2)]
    assert [each.height for each in found] == [41, 44, 72]
    assert found[2]["Q"].to_numpy() == pytest.approx(found[2]["PAPER_Q"].cast(pl.Float64).to_numpy(), abs=1e-3)
