import polars as pl
import pytest

from hidemk_cli.errors import InputError
from hidemk_cli.inputs.samples import listed_samples
from hidemk_cli.inputs.traits import read_traits


def cohort(*names):
    return pl.DataFrame([name.split() for name in names], schema=["FID", "IID"], orient="row")


@pytest.mark.parametrize(
    ("genotyped", "table"),
    [
        (["0 0012", "0 1e5", "0 NA"], "IID y\nNA 5\n12 9\n100000 9\n1e5 4\n0012 3\n"),
        (["f a", "f b", "g c"], "FID IID y\nx c 5\ny b 4\nz a 3\n"),
        (["f 1", "f 2", "g 1"], "FID IID y\ng 1 5\nf 2 4\nf 1 3\n"),
        (["f 1", "f 2", "g 3"], "FID IID y\nh 1 9\ng 3 5\nf 2 4\nf 1 3\n"),
        (["0 f_a", "0 f_b", "0 g_c_1"], "FID IID y\ng c_1 5\nf b 4\nf a 3\n"),
        (["0 a_a", "0 b_b", "0 c_c"], "IID y\nc 5\nb 4\na 3\n"),
        (["0 0_a", "0 0_b", "0 0_c"], "IID y\nc 5\nb 4\na 3\n"),
        (["f a", "f b", "g c"], "IID y\ng_c 5\nf_b 4\nf_a 3\n"),
    ],
)
def test_rows_find_their_samples(write, genotyped, table):
    assert read_traits(write(table), cohort(*genotyped))[0].values.tolist() == [3, 4, 5]


@pytest.mark.parametrize(
    ("genotyped", "table", "message"),
    [
        (["f a"], "IID y\na 1\nb 2\na 3\n", "line 4: 'a' in column IID is a duplicate"),
        (["f a"], "FID IID y\nf a 1\nf a 1\n", "line 3: 'a' in column IID is a duplicate"),
        (["f 1", "g 1"], "IID y\n1 1\n", "'1' is in several families .* add FID"),
        (
            ["f a", "f b", "f c", "f d"],
            "IID y\nw 1\nx 2\ny 3\nz 4\n",
            "ID mismatch.* it has 'w', 'x', 'y', the genotypes 'a', 'b', 'c'$",
        ),
    ],
)
def test_ids_that_cannot_be_matched(write, genotyped, table, message):
    with pytest.raises(InputError, match=message):
        read_traits(write(table), cohort(*genotyped))


@pytest.mark.parametrize(
    "listing", ["d\nb\n", "g d\nf b\nh z\n", "#IID\nb\nd\n", "IID,FID\r\nb,f\r\nd,g\r\n", "f b 0 0 1 -9\ng d 0 0 2 1\n"]
)
def test_sample_lists(write, samples, listing):
    assert listed_samples(write(listing), samples).tolist() == [False, True, False, True]


def test_an_empty_list_names_no_one(write, samples):
    assert listed_samples(write(""), samples).tolist() == [False] * 4
