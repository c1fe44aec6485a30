import gzip
import io
import sys
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from numpy import nan
from numpy.testing import assert_array_equal

from hidemk_cli.errors import InputError, UsageError
from hidemk_cli.inputs.traits import read_traits

CLEAN = "FID\tIID\ty\nf\ta\t1.5\nf\tb\tNA\ng\tc\t-2\ng\td\t0.25\n"
VALUES = [1.5, nan, -2, 0.25]
FORMS = {
    "tabs": CLEAN,
    "spaces": CLEAN.replace("\t", " "),
    "aligned": CLEAN.replace("\t", "   ").replace("\n", "\n  "),
    "tabs and spaces": CLEAN.replace("f\t", "f "),
    "commas": CLEAN.replace("\t", ","),
    "commas and spaces": CLEAN.replace("\t", ", "),
    "semicolons": CLEAN.replace("\t", ";"),
    "gzip": gzip.compress(CLEAN.encode()),
    "CRLF": CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "BOM": "\ufeff" + CLEAN,
    "no last line end": CLEAN.rstrip(),
    "quoted": '"' + CLEAN.rstrip().replace("\t", '","').replace("\n", '"\n"') + '"\n',
    "trailing blanks": CLEAN.replace("\n", " \t\n"),
    "empty rows": CLEAN.replace("\n", "\n\n\t\t\n"),
    "comments": "## made by hand\n# IID is the barcode\n" + CLEAN + "# the end\n",
    "title": "Heights, second visit\n\n" + CLEAN,
    "empty cell": CLEAN.replace("NA", ""),
    "decimal commas with tabs": CLEAN.replace(".", ","),
    "decimal commas with spaces": CLEAN.replace(".", ",").replace("\t", " "),
    "#FID": "#" + CLEAN,
    "lower case": CLEAN.replace("FID\tIID", "fid\tiid"),
    "#IID": "#IID y\na 1.5\nb NA\nc -2\nd 0.25\n",
    "IID last": "y IID\n1.5 a\nNA b\n-2 c\n0.25 d\n",
    "no header": CLEAN.split("\n", 1)[1],
    "no header or FID": "a 1.5\nb NA\nc -2\nd 0.25\n",
    "FID 0": CLEAN.replace("f\t", "0\t").replace("g\t", "0\t"),
    "other order, extra and absent samples": "IID y\nd 0.25\nz 7\nc -2\na 1.5\n",
    "Excel": "\ufeffFID,IID,y,,\r\nf,a,1.5,,\r\nf,b,#N/A,,\r\ng,c,-2,,\r\ng,d,2.50E-01,,\r\n,,,,\r\n",
    "German Excel": "\ufeffFID;IID;y\r\nf;a;1,5\r\nf;b;\r\ng;c;-2\r\ng;d;0,25\r\n",
    "R write.table": '"FID" "IID" "y"\n"1" "f" "a" 1.5\n"2" "f" "b" NA\n"3" "g" "c" -2\n"4" "g" "d" 0.25\n',
    "R write.table, unquoted": "IID\ty\n1\ta\t1.5\n2\tb\tNA\n5\tc\t-2\n7\td\t0.25\n",
    "R write.csv": '"","FID","IID","y"\n"1","f","a",1.5\n"2","f","b",NA\n"3","g","c",-2\n"4","g","d",0.25\n',
    "pandas": ",FID,IID,y\n0,f,a,1.5\n1,f,b,\n2,g,c,-2.0\n3,g,d,0.25\n",
    "pandas with tabs": "\tIID\ty\n0\ta\t1.5\n1\tb\t\n2\tc\t-2.0\n3\td\t0.25\n",
    "pandas, saved twice": ",Unnamed: 0,IID,y\n0,0,a,1.5\n1,1,b,\n2,2,c,-2.0\n3,3,d,0.25\n",
    "PLINK": "f a 1.5\nf b -9\ng c -2\ng d 0.25\n",
}


@pytest.fixture
def trait(write, samples):
    """Reads a column y, given as its cells."""

    def trait(cells, **options):
        rows = "".join(f"{name}\t{cell}\n" for name, cell in zip("abcdefgh", cells.split(" ")))
        return read_traits(write("IID\ty\n" + rows), samples, **options)[0]

    return trait


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_values(write, samples, form):
    (trait,) = read_traits(write(FORMS[form]), samples)
    assert_array_equal(trait.values, VALUES)
    assert not trait.binary


def test_a_trait_saved_by_plink2(write, samples, tool, tmp_path):
    write("f a 0 0 1 1.5\nf b 0 0 1 -9\ng c 0 0 2 -2\ng d 0 0 2 0.25\n", "in.fam")
    tool("plink2", "--fam", "in.fam", "--make-just-psam", "--out", "out")
    assert_array_equal(read_traits(tmp_path / "out.psam", samples, names=["PHENO1"])[0].values, VALUES)


@pytest.mark.parametrize("form", ["tabs", "gzip"])
def test_stdin(samples, monkeypatch, write, form):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(write(FORMS[form]).read_bytes())))
    assert_array_equal(read_traits(Path("-"), samples)[0].values, VALUES)


def test_an_empty_cell_keeps_its_column_and_unused_columns_drop_no_one(write, samples):
    path = write('IID\tx\ty\tnote\na\t\t1.5\t"two\nlines"\nb\t3\t\t\nc\tNA\t-2\tit is 5" tall\nd\toops\t0.25\t\n')
    assert_array_equal(read_traits(path, samples, names=["y"])[0].values, VALUES)


def test_id_column(write, samples):
    path = write("y eid\n1.5 a\n-2 c\n0.25 d\n")
    assert_array_equal(read_traits(path, samples, id_column="eid")[0].values, VALUES)
    with pytest.raises(InputError, match="nearest: eid"):
        read_traits(path, samples, id_column="eidd")
    with pytest.raises(InputError, match=r"line 1: no IID column .* --id-column"):
        read_traits(write("eid y\na 1.5\nc -2\nd 0.25\n"), samples)


def test_the_join_is_logged(write, samples, messages):
    read_traits(write("IID y\nd 1\nz 7\ny 7\nc 2\na 3\n"), samples)
    assert "3 samples matched; 1 genotyped samples are absent, and 2 rows have no genotypes" in messages.text


@pytest.mark.parametrize("cells", ["0 1 1 NA", "1 2 2 -9", "0.0 1.0 1.0 ", "FALSE TRUE TRUE NA", "control case Case ."])
def test_the_higher_value_is_the_case(trait, messages, cells):
    found = trait(cells)
    assert found.binary
    assert_array_equal(found.values, [0, 1, 1, nan])
    assert "2 cases" in messages.text and "1 controls" in messages.text


def test_zero_one_and_two_need_a_trait_type(trait):
    for cells in ("0 1 2 2", "0 1 1 0 2"):  # in the second, the 2 has no genotypes
        with pytest.raises(InputError, match="--trait-type"):
            trait(cells)
    assert_array_equal(trait("0 1 2 2", trait_type="binary").values, [nan, 0, 1, 1])
    assert_array_equal(trait("0 1 2 2", trait_type="quantitative").values, [0, 1, 2, 2])


@pytest.mark.parametrize("missing", ["NA", "nan", "NaN", ".", "", "-9", "-9.0"])
def test_spellings_of_missing_may_be_mixed(trait, missing):
    assert_array_equal(trait(f"3 {missing} NA 5 7").values, [3, nan, nan, 5])


def test_minus_nine_among_its_neighbours_is_ambiguous(trait):
    with pytest.raises(InputError, match=r"line 3: '-9' .* --minus-nine"):
        trait("-8.5 -9 1 3")
    assert_array_equal(trait("-8.5 -9 1 3", minus_nine="missing").values, [-8.5, nan, 1, 3])
    assert_array_equal(trait("-8.5 -9 1 3", minus_nine="value").values, [-8.5, -9, 1, 3])


def test_the_pedigree_trait_follows_plink(samples):
    def read(cells):
        return read_traits(None, samples, pedigree_traits=pl.DataFrame({"PHENO1": cells.split()}))[0].values

    assert_array_equal(read("0 1 2 -9"), [nan, 0, 1, nan])
    assert_array_equal(read("0 1 2.5 -9"), [0, 1, 2.5, nan])
    for cells in ("0 1 1 0", "-9 -9 -9 -9"):
        with pytest.raises(InputError, match="give --pheno"):
            read(cells)
    with pytest.raises(UsageError, match="give --pheno"):
        read_traits(None, samples, pedigree_traits=pl.DataFrame())


def test_several_traits(write, samples):
    path = write("IID height weight\na 1 4\nb 2 5\nc 3 6\n")
    with pytest.raises(UsageError, match="--pheno-name from height, weight"):
        read_traits(path, samples)
    with pytest.raises(InputError, match="no column 'hieght'; nearest: height"):
        read_traits(path, samples, names=["hieght"])
    found = read_traits(path, samples, names=["weight", "HEIGHT"])
    assert [(trait.name, np.nansum(trait.values)) for trait in found] == [("weight", 15), ("height", 6)]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("IID y\na 1\nb tall\nc 3\n", "line 3: 'tall' in column y is not a number"),
        ("IID y\na 1\nb inf\n", "line 3: 'inf' in column y is infinite"),
        ("IID y\na 1\nb 1\n", "constant"),
        ("IID y\na NA\nz 1\n", "missing for every genotyped sample"),
        ("IID y\na 1\nb\nc 2\nd 3\n", "line 3: expected 2 columns, found 1"),
        ("IID y y\na 1 2\n", "line 1: two columns are named 'y'"),
        ("IID\ty\na\t1,5\nb\t2.5\n", "line 2: '1,5' .* decimal or a thousands comma"),
        ("IID\ty\na\t1,500\nb\t950\n", "line 2: '1,500' .* decimal or a thousands comma"),
        ("IID\ty\tx\na\t1,500\t0.5\nb\t95\t1\n", "line 2: '1,500' .* decimal or a thousands comma"),
        ("IID;y;x\na;1.500;0,5\nb;95;1\n", "line 2: '1.500' .* thousands point"),
        ('IID,y\na,"1,5"\nb,2\n', "line 2: '1,5' in column y is not a number"),
        ("IID y\n", "no samples"),
        (b"IID y\na 1\n\xe9 2\n", "line 3: not UTF-8"),
        (CLEAN.encode("utf-16"), "line 1: not UTF-8"),
        (gzip.compress(CLEAN.encode(), mtime=0)[:-12], "truncated"),
    ],
)
def test_refusals_name_the_file_and_the_cause(write, samples, content, message):
    with pytest.raises(InputError, match=rf"table\.txt.*{message}"):
        read_traits(write(content), samples, names=["y"])


def test_three_decimals_alone_are_no_thousands(trait):
    for cells in ("1.500 2.250 3 4", "1,500 2,250 3 4"):
        assert_array_equal(trait(cells).values, [1.5, 2.25, 3, 4])


def test_a_file_that_is_not_there(samples, tmp_path):
    with pytest.raises(InputError, match=r"absent\.tsv: No such file"):
        read_traits(tmp_path / "absent.tsv", samples)
