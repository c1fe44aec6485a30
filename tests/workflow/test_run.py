import gzip
import shutil
import stat
import subprocess
import sys

import numpy as np
import polars as pl
import pytest

from hidemk_cli import api
from hidemk_cli.errors import ArtifactError, InputError, UsageError
from tests.support import hidemk, inputs, read, write_table


def run(cohort, out, **options):
    defaults = {
        "bfile": cohort,
        "pheno": f"{cohort}.pheno",
        "covar": f"{cohort}.covar",
        "report": False,
        "threads": 1,
        "hierarchy": False,
        "draws": 2,
    }
    api.run(out=out, **defaults | options)
    return out


def test_run_gives_the_result_of_the_five_steps_and_finds_the_planted_variants(cohort, tmp_path):
    genes, tables = ["--genes", f"{cohort}.gtf"], inputs(cohort)
    hidemk("run", *tables, *genes, "--draws", 3, "--out", "all", "--seed", 7, folder=tmp_path)
    for step in (
        ["knockoffs", *tables[:2], *tables[4:], "--draws", 3, "--out", "ko"],
        ["train", "ko", *tables[2:], "--out", "fit"],
        ["importance", "fit", "--out", "importance.tsv"],
        ["select", "importance.tsv", "--out", "selected.tsv"],
        ["annotate", "selected.tsv", *genes, "--out", "discoveries.tsv"],
    ):
        assert hidemk(*step, "--seed", 7, folder=tmp_path).out == ""
    for name in ("importance.tsv", "discoveries.tsv"):
        assert (tmp_path / "all" / name).read_bytes() == (tmp_path / name).read_bytes()
    members = hidemk("select", "importance.tsv", "--variants", folder=tmp_path).table
    assert read(f"{cohort}.causal")["ID"].is_in(members["ID"].implode()).sum() >= 8
    assert all(
        (tmp_path / name).stat().st_size
        for name in ("all/report.html", "all/hidemk.log", "ko/hidemk.log", "importance.tsv.log")
    )

    # Only the knockoffs hold anything of an individual's, and only their owner can read them.
    for path in (tmp_path / "all").rglob("*"):
        if "knockoffs" in path.parts[-3:] and path.name != "hidemk.log":
            assert not path.stat().st_mode & (stat.S_IRWXG | stat.S_IRWXO), path
        elif path.is_file():
            assert b"S1234" not in path.read_bytes()
            assert path.suffix != ".npz" or all(
                2000 not in array.shape and 2048 not in array.shape for array in np.load(path).values()
            )


def test_the_seed_decides_the_result_and_the_threads_do_not(cohort, tmp_path):
    one, two, other = (
        read(run(cohort, tmp_path / f"{seed}-{threads}", seed=seed, threads=threads) / "importance.tsv")
        .select(r"^T\d$")
        .to_numpy()
        for seed, threads in ((1, 1), (1, 2), (2, 1))
    )
    np.testing.assert_allclose(one, two, atol=0.02)
    assert np.abs(one - other).max() > 0.2


@pytest.mark.skipif(not (shutil.which("plink2") and shutil.which("bcftools")), reason="needs plink2 and bcftools")
def test_every_genotype_format_and_any_order_give_identical_scores(tmp_path):
    prefix = api.simulate(out=tmp_path / "c", samples=600, variants=120, loci=2, missing_rate=0.05, heritability=0.5)
    script = """plink2 --bfile c --make-pgen --export vcf id-paste=iid --out p && bcftools view p.vcf -Ob -o p.bcf
        (grep '^#' p.vcf; grep -v '^#' p.vcf | sort -k3,3r) > unsorted.vcf"""
    subprocess.run(script, shell=True, cwd=tmp_path, check=True, capture_output=True)
    (tmp_path / "p.vcf.gz").write_bytes(gzip.compress((tmp_path / "p.vcf").read_bytes()))
    sources = [{}, {"bfile": None, "pfile": tmp_path / "p"}]
    sources += [{"bfile": None, "vcf": tmp_path / name} for name in ("p.vcf", "p.vcf.gz", "p.bcf", "unsorted.vcf")]
    first, *others = (
        read(run(prefix, tmp_path / f"r{n}", **source) / "importance.tsv") for n, source in enumerate(sources)
    )
    assert first["T0"].max() > 3 and all(other.equals(first) for other in others)


def test_a_trait_saved_by_any_program_gives_identical_scores(cohort, knockoffs, tmp_path):
    rows = [
        (name, "NA" if number % 50 == 0 else f"{value:.6f}")
        for number, (_, name, value) in enumerate(read(f"{cohort}.pheno").rows())
    ]
    saved = {
        "plink": "".join(f"{name} {name} {value.replace('NA', '-9')}\n" for name, value in rows),
        "excel": "\ufeffIID;Y\r\n"
        + "".join(f"{name};{value.replace('NA', '').replace('.', ',')}\r\n" for name, value in rows[::-1]),
        "r": '"IID" "Y"\n' + "".join(f'"{number}" "{name}" {value}\n' for number, (name, value) in enumerate(rows, 1)),
        "pandas": ",IID,Y\n"
        + "".join(f"{number},{name},{value.replace('NA', '')}\n" for number, (name, value) in enumerate(rows)),
    }
    tables = []
    for name, text in saved.items():
        (tmp_path / name).write_bytes(text.encode())
        tables.append(
            api.importance(
                api.train(
                    knockoffs.folder.path,
                    pheno=tmp_path / name,
                    out=tmp_path / f"{name}.fit",
                    hierarchy=False,
                    threads=1,
                )
            )
        )
    assert tables[0]["T0"].max() > 3 and all(table.equals(tables[0]) for table in tables)


def test_tables_may_come_through_pipes(cohort, tmp_path):
    piped = f"--pheno <(cat {cohort}.pheno) --covar <(cat {cohort}.covar) --genes <(cat {cohort}.gtf) --groups genes"
    command = (
        f"{sys.executable} -m hidemk_cli run --bfile {cohort} {piped} --no-hierarchy --draws 2 --threads 1 --out piped"
    )
    subprocess.run(["bash", "-c", command], cwd=tmp_path, check=True)
    expected = run(cohort, tmp_path / "files", genes=f"{cohort}.gtf", groups="genes") / "discoveries.tsv"
    assert (tmp_path / "piped/discoveries.tsv").read_bytes() == expected.read_bytes()


def test_several_traits_each_get_a_folder_and_their_own_result(cohort, tmp_path):
    table = read(f"{cohort}.pheno").with_columns(
        (pl.col("Y") > 0).cast(int).alias("../case"), X1=read(f"{cohort}.covar")["X1"]
    )
    table.write_csv(both := tmp_path / "both.tsv", separator="\t")
    run(cohort, tmp_path / "two", pheno=both, covar=both, pheno_name="Y,../case")
    assert (tmp_path / "two/Y/importance.tsv").read_bytes() == (
        run(cohort, tmp_path / "one") / "importance.tsv"
    ).read_bytes()
    assert len(read(tmp_path / "two/___case/discoveries.tsv")) >= 3
    with pytest.raises(UsageError, match="choose with --pheno-name"):
        api.importance(tmp_path / "two/fit")


def test_layers_equal_the_multilayer_filter_on_their_tables(cohort, tmp_path):
    out = run(cohort, tmp_path / "r", layers="ld,genes", genes=f"{cohort}.gtf", fdr=[0.1, 0.2])
    for layer, name in enumerate(("ld", "genes"), 1):
        expected = api.select(out / "importance.ld.tsv", out / "importance.genes.tsv", fdr=[0.1, 0.2], layer=layer)
        assert len(expected) >= 3 and read(out / f"discoveries.{name}.tsv")["GROUP_genes"].equals(
            expected["GROUP_genes"]
        )


def test_draws_share_a_row_and_the_guarantee_selects_by_e_values(cohort, tmp_path):
    out = run(cohort, tmp_path / "r", draws=3, guarantee=True)
    table, found = read(out / "importance.tsv"), read(out / "discoveries.tsv")
    assert table["ID"].is_unique().all() and table.columns[-12:] == [f"T{m}_{k}" for k in (2, 3) for m in range(6)]
    assert len(found["E_VALUE"]) >= 6 and not found["JOINT_P"].has_nulls()


def test_ranges_confirm_another_trait_but_never_their_own(cohort, tmp_path):
    api.write(
        api.select(run(cohort, tmp_path / "first") / "importance.tsv"),
        ranges := tmp_path / "ranges",
        format="ranges",
        flank=20,
    )
    trait = read(f"{cohort}.pheno")
    renamed = write_table(tmp_path / "renamed", trait["IID"].reverse(), Z=trait["Y"].reverse() * 3 + 100)
    with pytest.raises(InputError, match="same trait"):
        run(cohort, tmp_path / "again", extract_ranges=ranges, pheno=renamed)
    with pytest.raises(InputError, match="same trait"):
        api.train(
            api.knockoffs(bfile=cohort, extract_ranges=ranges, out=tmp_path / "ko"), pheno=renamed, out=tmp_path / "fit"
        )
    other = write_table(tmp_path / "other", trait["IID"], Y=trait["Y"].reverse())
    assert 10 < len(read(run(cohort, tmp_path / "second", extract_ranges=ranges, pheno=other) / "importance.tsv")) < 300


def test_a_different_result_needs_force_and_others_files_are_never_touched(cohort, tmp_path):
    out = run(cohort, tmp_path / "r", layers="ld,none")
    (mine := out / "discoveries.filtered.tsv").write_text("mine")
    before = (out / "discoveries.tsv").read_bytes()
    with pytest.raises(ArtifactError, match=r"differs in .*seed"):
        run(cohort, out, layers="ld,none", seed=2)
    assert (out / "discoveries.tsv").read_bytes() == before
    run(cohort, out, seed=2, force=True)
    assert mine.read_text() == "mine" and not (out / "discoveries.none.tsv").exists()
    assert (out / "importance.tsv").read_bytes() == (
        run(cohort, tmp_path / "fresh", seed=2) / "importance.tsv"
    ).read_bytes()

    (foreign := tmp_path / "theirs").mkdir()
    (foreign / "importance.tsv").write_text("theirs")
    with pytest.raises(ArtifactError, match="in the way"):
        run(cohort, foreign, force=True)
    assert [(path.name, path.read_text()) for path in foreign.iterdir()] == [("importance.tsv", "theirs")]


def test_a_changed_input_is_never_answered_from_old_files(cohort, tmp_path):
    for path in cohort.parent.glob("study.*"):
        shutil.copy(path, tmp_path)
    out = run(tmp_path / "study", tmp_path / "r")
    run(cohort, out)  # the same contents under another name
    calls = bytearray((tmp_path / "study.bed").read_bytes())
    calls[100] ^= 3
    (tmp_path / "study.bed").write_bytes(calls)
    for changed in ({"bfile": tmp_path / "study"}, {"chr": "1"}, {"covar": None}):
        with pytest.raises(ArtifactError, match="differs in"):
            run(cohort, out, **changed)
