import numpy as np
import pytest
from numpy import nan
from numpy.testing import assert_array_equal

from hidemk_cli.errors import InputError, UsageError
from hidemk_cli.inputs.covariates import Covariates, read_covariates, read_labels
from hidemk_cli.inputs.traits import read_traits

TABLE = "IID age site batch\nd 40 west 10\nc -9 NA 2\nb 30 east 2\na 20.5 north 1\nz 1 south 7\n"


def test_text_is_dummy_coded_among_the_genotyped(write, samples, messages):
    found = read_covariates(write(TABLE), samples)
    assert found.names == ["age", "site=north", "site=west", "batch"]
    assert_array_equal(found.values, [[20.5, 1, 0, 1], [30, 0, 0, 2], [nan, nan, nan, 2], [40, 0, 1, 10]])
    assert "east, north, west" in messages.text


def test_numbers_may_be_marked_as_categories(write, samples):
    found = read_covariates(write(TABLE), samples, names=["batch"], categorical=["batch"])
    assert found.names == ["batch=2", "batch=10"]
    assert_array_equal(found.values, [[0, 0], [1, 0], [1, 0], [0, 1]])


@pytest.mark.parametrize(
    ("cells", "named"),
    [
        (["1", "2", "unknown", "4"], "line 4: 'unknown'"),
        (["12,000", "950", "31,000", "4,500"], "line 2: '12,000'"),
        (["1 200", "3 400", "5 600", "7"], "line 2: '1 200'"),
    ],
)
def test_a_numeric_column_never_becomes_a_factor(write, samples, cells, named):
    path = write("IID,x\n" + "".join(f'{name},"{cell}"\n' for name, cell in zip("abcd", cells)))
    with pytest.raises(InputError, match=f"{named} in column x is not a number.* --categorical x"):
        read_covariates(path, samples)
    assert len(read_covariates(path, samples, categorical=["x"]).names) == 3


def test_levels_that_differ_only_in_case_stay_apart_with_a_warning(write, samples, messages):
    assert read_covariates(write("IID sex\na M\nb F\nc m\nd F\n"), samples).names == ["sex=M", "sex=m"]
    assert "'M' and 'm' count as two levels" in messages.text


def test_constant_and_collinear_columns_are_dropped_after_subsetting(messages):
    x, z = np.array([1.0, 2, 4, 8, 3]), np.array([0.0, 1, 0, 1, 1])
    columns = {"x": x * 1e9, "flat": [7, 7, 7, 7, 0], "z": z, "sum": [*(x + 2 * z + 5)[:4], 0]}
    found = Covariates(list(columns), np.column_stack(list(columns.values()))).independent(np.arange(5) < 4)
    assert found.names == ["x", "z"]
    assert_array_equal(found.values, np.column_stack([x * 1e9, z])[:4])
    assert "flat is constant" in messages.text and "sum is collinear" in messages.text


@pytest.mark.parametrize(("header", "trait", "column"), [("FID IID y age\n", "y", "y"), ("", "PHENO1", "COVAR1")])
def test_the_trait_is_never_its_own_covariate(write, samples, header, trait, column):
    path = write(header + "f a 1 20\nf b 2 30\ng c 2 40\ng d 1 50\n")
    traits = read_traits(path, samples, names=[trait])
    assert read_covariates(path, samples, traits=traits).values.tolist() == [[20], [30], [40], [50]]
    with pytest.raises(UsageError, match=f"{column} is the trait"):
        read_covariates(path, samples, names=[column], traits=traits)


def test_names(write, samples):
    with pytest.raises(InputError, match="no column 'aeg'; nearest: age"):
        read_covariates(write(TABLE), samples, names=["aeg"])
    with pytest.raises(UsageError, match="need --covar"):
        read_covariates(None, samples, names=["age"])
    assert read_covariates(None, samples).values.shape == (4, 0)


@pytest.mark.parametrize(
    "table",
    [
        "d 01\na 1\nb NA\n",
        "g d 01\nf a 1\nf b -9\n",
        "IID,family\nd,01\na,1\nb,\nz,3\n",
        "#FID IID family\ng d 01\nf a 1\n",
        "FID IID\n01 d\n1 a\n",
    ],
)
def test_labels_are_text(write, samples, table):
    assert read_labels(write(table), samples).to_list() == ["1", None, None, "01"]


@pytest.mark.parametrize(
    ("table", "message"), [(TABLE, "one column of labels .* found 3"), ("a NA\n", "missing for every genotyped")]
)
def test_labels_that_are_unclear(write, samples, table, message):
    with pytest.raises(InputError, match=message):
        read_labels(write(table), samples)
