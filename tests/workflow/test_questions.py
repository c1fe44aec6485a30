"""What follows a first result: an environment, a known locus, a time to an event, weights and a second cohort."""

import shutil
import subprocess

import numpy as np
import polars as pl
import pytest

from hidemk_cli import api
from hidemk_cli.errors import InputError, UsageError
from hidemk_cli.results.bfile import write_bfile
from hidemk_cli.simulation.cohorts import simulate_cohort
from tests.support import hidemk, read, write_table

N = 2000


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    """Two cohorts of N, the first with copies, and one table for both. The causes are in separate groups."""
    folder, rng = tmp_path_factory.mktemp("questions"), np.random.default_rng(1)
    cohort = simulate_cohort(samples=2 * N, variants=360, loci=6, seed=3)
    for name, half in (("first", slice(N)), ("second", slice(N, None))):
        write_bfile(folder / name, cohort.samples[half], cohort.variants, [cohort.genotypes[:, half]], force=False)
    api.knockoffs(bfile=folder / "first", out=folder / "copies", draws=2, threads=1)
    common = np.flatnonzero(abs(cohort.variants["ALT_FREQ"] - 0.5) < 0.3)
    rows = [common[common // 60 == locus][4] for locus in range(6)]
    counts, male = cohort.genotypes[rows] * 1.0, cohort.samples["SEX"].to_numpy() == 1
    onsets = rng.exponential(np.exp(-0.6 * counts.sum(axis=0)))
    end = np.quantile(onsets, 0.3)
    write_table(
        folder / "table",
        cohort.samples["IID"],
        y=3 * counts.sum(axis=0) + 8 * rng.normal(size=2 * N),
        bysex=0.5 * np.where(male, 1, -1) * counts[:5].sum(axis=0) + 0.5 * counts[5] + rng.normal(0, 1 + male),
        onset=np.minimum(onsets, end),
        ill=(onsets < end) * 1,
        gender=np.where(male, "M", "F"),
        known=counts[0],
    )
    return folder, cohort, cohort.variants["ID"].gather(rows).to_list()


def run(study, name, trait, **options):
    out = study[0] / name
    given = {"knockoffs": study[0] / "copies", "pheno": study[0] / "table", "threads": 1, "report": False}
    api.run(out=out, pheno_name=trait, **given | options)
    return read(out / "discoveries.tsv"), read(out / "importance.tsv")


def held(found, importance, causes):
    """The discovery of each cause's group, or nulls."""
    groups = pl.DataFrame({"ID": causes}).join(importance, on="ID", maintain_order="left").select("GROUP")
    return groups.join(found, on="GROUP", how="left", maintain_order="left")


def test_a_run_on_finished_copies_is_the_separate_steps(study):
    folder, (found, _) = study[0], run(study, "y", "y")
    fit = api.train(folder / "copies", pheno=folder / "table", pheno_name="y", out=folder / "fit", threads=1)
    for name, table in (("importance", api.importance(fit)), ("weights", api.importance(fit, weights=True))):
        api.write(table, folder / name)
        assert (folder / name).read_bytes() == (folder / f"y/{name}.tsv").read_bytes()
    assert found.equals(hidemk("select", folder / "importance").table) and not (folder / "y/knockoffs").exists()
    with pytest.raises(UsageError, match="--draws is for drawing copies"):
        run(study, "other", "y", draws=3)
    scripts = api.run(
        knockoffs=folder / "copies", pheno=folder / "table", pheno_name="y", out=folder / "s", slurm=True, dry_run=True
    )
    assert len(scripts) == 2 and "--array=1-2" in scripts[0] and "--knockoffs=" in scripts[1]


def test_effects_that_differ_by_sex(study):
    folder, cohort, causes = study
    found = held(
        *run(study, "bysex", "bysex", covar=folder / "table", covar_name="gender", interact="gender", report=True),
        causes,
    )
    assert found["KIND"].to_list() == ["gxe"] * 5 + ["additive"] and found["LEVEL_1"][0] == "gender=F"
    table, calls = read(folder / "table")[:N], cohort.genotypes[cohort.variants["ID"].index_of(found["ID"][0]), :N]
    for level, sex in enumerate("FM", 1):
        own = (table["gender"] == sex).to_numpy()
        (slope, _), covariance = np.polyfit(calls[own], table["bysex"].filter(own), 1, cov=True)
        assert found[f"BETA_{level}"][0] == pytest.approx(slope, rel=0.01)
        assert found[f"SE_{level}"][0] == pytest.approx(covariance[0, 0] ** 0.5, rel=0.05)
    assert "gene-by-gender" in (folder / "bysex/report.html").read_text()
    again = api.replicate(
        folder / "bysex",
        bfile=folder / "second",
        pheno=folder / "table",
        pheno_name="bysex",
        covar=folder / "table",
        covar_name="gender",
        interact="gender",
    )
    assert (found.join(again, on="GROUP")["REP_P"] < 1e-3).all()
    for options, message in (
        ({"interact": "age"}, "is no covariate"),
        ({"interact": "SEX", "method": "lasso"}, "default method"),
    ):
        with pytest.raises(UsageError, match=message):
            run(study, "other", "bysex", **options)


@pytest.mark.parametrize("way", ["list", "covariate"])
def test_conditioning_removes_one_locus(study, way):
    folder, _, causes = study
    options = {"condition": causes[0]} if way == "list" else {"covar": folder / "table", "covar_name": "known"}
    found, importance = run(study, way, "y", **options)
    assert held(found, importance, causes)["ID"].is_null().to_list() == [True] + [False] * 5
    assert importance.filter(GROUP=importance.filter(ID=causes[0])["GROUP"][0]).select(r"^T\d.*$").to_numpy().max() == 0
    (folder / "ids").write_text("rs1\n")
    with pytest.raises(InputError, match="'rs1' is neither"):
        run(study, "other", "y", condition=folder / "ids")


def test_a_time_to_an_event(study):
    folder, _, causes = study
    found = held(*run(study, "onset", "onset", event="ill", report=True), causes)
    assert (abs(found["JOINT_BETA"].abs() - 0.6) < 3 * found["JOINT_SE"]).sum() == 6
    assert "Time-to-event trait" in (folder / "onset/report.html").read_text()
    with pytest.raises(InputError, match="neither 1, an event, nor 0"):
        run(study, "other", "onset", event="known")


def test_plink2_scores_a_second_cohort_with_the_weights(study):
    if not shutil.which("plink2"):
        pytest.skip("plink2 is not installed")
    (folder, cohort, causes), _ = study, run(study, "y", "y")
    command = "plink2 --memory 1024 --bfile second --score y/weights.tsv header cols=scoresums"
    subprocess.run(command.split(), cwd=folder, check=True, capture_output=True)
    score, true = (
        read(folder / "plink2.sscore")["SCORE1_SUM"],
        3.0 * cohort.genotypes[cohort.variants["ID"].is_in(causes), N:].sum(axis=0),
    )
    assert np.corrcoef(score, true)[0, 1] > 0.95 and np.polyfit(score, true, 1)[0] == pytest.approx(1, abs=0.2)


def second(
    study, name, variants=lambda table: table, calls=lambda values: values, rows=slice(None), samples=slice(N, None)
):
    folder, cohort, _ = study
    values = calls(cohort.genotypes[rows, samples].copy())
    write_bfile(folder / name, cohort.samples[samples], variants(cohort.variants[rows]), [values], force=True)
    return api.replicate(folder / "y", bfile=folder / name, pheno=folder / "table", pheno_name="y", threads=1)


def test_replication_whatever_the_alleles(study):
    (folder, cohort, causes), (found, importance) = study, run(study, "y", "y")
    plain = second(study, "plain")
    assert plain["BETA"].equals(found["BETA"]) and (held(plain, importance, causes)["REP_P"] < 1e-4).sum() == 6
    fitted = [plain["TESTED"][0], *plain.filter(pl.col("CHROM") != plain["CHROM"][0])["TESTED"]]
    design = np.column_stack([*cohort.genotypes[[*map(cohort.variants["ID"].index_of, fitted)], N:], np.ones(N)])
    assert plain["REP_BETA"][0] == pytest.approx(
        np.linalg.lstsq(design, read(folder / "table")["y"][N:])[0][0], rel=1e-3
    )
    gaps = np.random.default_rng(0).random((360, N)) < 0.03
    swapped = second(
        study, "swapped", lambda table: table.with_columns(REF="ALT", ALT="REF"), lambda x: np.where(gaps, -9, 2 - x)
    )
    assert swapped.equals(second(study, "gaps", calls=lambda x: np.where(gaps, -9, x)))
    assert second(study, "moved", lambda table: table.with_columns(pl.col("POS") + 7)).equals(plain)
    complement = pl.col("REF", "ALT").replace(dict(zip("ACGT", "TGCA")))
    flipped = second(study, "flipped", lambda table: table.with_columns(complement, ID=pl.lit(".")))
    palindrome = (plain["REF"] + plain["ALT"]).is_in(["AT", "TA", "CG", "GC"])
    assert flipped.filter(~palindrome)["TESTED", "REP_FREQ"].equals(plain.filter(~palindrome)["TESTED", "REP_FREQ"])
    assert (abs(flipped["REP_BETA"] - plain["REP_BETA"]) < plain["REP_SE"]).filter(
        ~palindrome
    ).all() and palindrome.any()
    assert flipped.filter(palindrome).select(pl.col("PROXY") | pl.col("REP_P").is_null()).to_series().all()


def test_a_proxy_stands_in_for_an_absent_lead(study):
    found = run(study, "y", "y")[0]
    table = second(study, "thin", rows=np.flatnonzero(~study[1].variants["ID"].is_in(found["ID"].implode())))
    assert (
        table["PROXY"].any()
        and table["PROXY"].equals(found["CS_SIZE"] > 1)
        and table["PROXY"].equals(table["REP_P"].is_not_null())
    )
    for tested, members in zip(table.filter("PROXY")["TESTED"], found.filter(table["PROXY"])["CS"]):
        assert tested in members.split(",")[1:]


def test_an_overlap_is_known_by_genotypes_and_not_by_ids(study):
    cohort, _ = study[1], run(study, "y", "y")
    with pytest.raises(InputError, match="overlaps the run's cohort: 50 of its"):
        second(study, "mixed", samples=slice(N - 50, None))
    with pytest.raises(InputError, match="overlaps"):
        second(study, "renamed", calls=lambda x: np.hstack([cohort.genotypes[:, :50], x[:, 50:]]))
    assert len(second(study, "namesakes", calls=lambda _: cohort.genotypes[:, N:], samples=slice(N)))


def test_no_discoveries_replicate_as_a_header(study):
    folder = study[0]
    assert run(study, "none", "y", fdr=0.001)[0].is_empty()
    given = "--bfile", folder / "second", "--pheno", folder / "table", "--pheno-name", "y"
    table = hidemk("replicate", folder / "none", *given).table
    assert table.is_empty() and table.columns[-1] == "REP_P"
