"""The report and the figures, from runs, fits and bare tables."""

import base64
import html
import re
import shutil
import subprocess
import sys
from xml.etree import ElementTree

import numpy as np
import polars as pl
import pytest
from scipy.stats import chi2

from hidemk_cli import api
from hidemk_cli.errors import ArtifactError, InputError, UsageError
from hidemk_cli.results.report import findings as findings_module
from hidemk_cli.results.report.figures import MOST_CLOSE_UPS
from hidemk_cli.workflow.loading import Results

HOSTILE = "<img/src=x/onerror=alert(1)></script>$\\x$&amp;"
QUICK = {"draws": 2, "threads": 1, "device": "cpu"}
NETWORK = {"members": 3, "epochs": 3, "min_epochs": 1, "folds": 2}
LAYERED = {"layers": "ld,genes", "fdr": 0.2, "pheno_name": "Y1,Y2"}
FLAGS = "--disable-gpu --disable-quic --no-first-run --disable-background-networking --disable-component-update"


@pytest.fixture(scope="module")
def cohort(tmp_path_factory):
    prefix = api.simulate(
        out=tmp_path_factory.mktemp("cohort") / "c", samples=800, variants=200, loci=2, causal=8, traits=2
    )
    return {"bfile": prefix, "pheno": f"{prefix}.pheno", "covar": f"{prefix}.covar", "genes": f"{prefix}.gtf", **QUICK}


@pytest.fixture(scope="module")
def run(cohort, tmp_path_factory):
    out = tmp_path_factory.mktemp("run") / "r"
    api.run(out=out, **LAYERED, **cohort, **NETWORK)
    return out


@pytest.fixture(scope="module")
def trait(run):
    return Results([run]).layout.traits[0]


def scores_table(path, count, strong, **columns):
    """Null scores on four chromosomes, with `strong` evenly spaced originals far above their copies."""
    rng = np.random.default_rng(1)
    scores, rows = rng.exponential(size=(count, 6)).round(3), np.arange(count)
    scores[np.linspace(0, count - 1, strong).astype(int), 0] += 30 + rng.exponential(20, strong).round(3)
    table = pl.DataFrame({"#CHROM": 1 + 4 * rows // count, "POS": 1 + rows * max(3000, 10**8 // count)})
    table = table.with_columns(ID=pl.format("rs{}", "POS"), P=pl.Series(rng.uniform(size=count).round(5)))
    table.hstack(pl.DataFrame(scores, [f"T{copy}" for copy in range(6)])).with_columns(**columns).write_csv(
        path, separator="\t", quote_style="never"
    )
    return path


def page_of(*paths, tmp_path, **options):
    return api.report(*paths, out=tmp_path / "page.html", force=True, **options)[0].read_text(encoding="utf-8")


def words(page):
    return " ".join(html.unescape(re.sub(r"<[^>]+>", "", page.partition("<main>")[2])).split())


def images(page):
    found = re.findall(r'<figure[^>]* id="([^"]+)">\s*<img src="data:image/svg\+xml;base64,([^"]+)"', page)
    return {name: base64.b64decode(content) for name, content in found}


def svg_texts(content):
    return [element.text for element in ElementTree.fromstring(content).iter("{http://www.w3.org/2000/svg}text")]


def test_a_run_reports_its_own_discoveries_and_no_individual(run, trait):
    page = (run / trait / "report.html").read_text(encoding="utf-8")
    found = pl.read_csv(run / trait / "discoveries.tsv", separator="\t", infer_schema=False)
    assert len(found) == page.partition('id="loci"')[0].count('<tr><td class="n">') > 1
    assert all(f"<td>{name}<" in page for name in found["ID"])
    assert {"figure-manhattan", "figure-scores", "figure-association", "figure-diagnostics", "locus-1"} <= set(
        images(page)
    )
    assert {"PIP", "r² < 0.2", "W, ld", "W, genes", "Genes"} <= set(svg_texts(images(page)["locus-1"]))
    for phrase in ("The FDR covers groups only", "biased upward", "Katsevich and Sabatti 2019", "0.2 for layer genes"):
        assert phrase in words(page)
    named = {text for name, content in images(page).items() if "locus" in name for text in svg_texts(content)}
    assert set(found["ID"]) <= named and all(f"<td>{members[:70]}" in page for members in found["CS"])
    places = [page.index(f"<td>{name}<") for name in found.sort(pl.col("W").cast(float), descending=True)["ID"]]
    assert places == sorted(places)
    assert "Training" not in page and "network" not in words(page)  # none is kept for an additive trait
    assert "For comparison only" not in page
    assert str(run.parent) not in page
    samples = pl.read_csv(run / "knockoffs.ld" / "samples.tsv", separator="\t", infer_schema=False)["IID"]
    assert set(samples).isdisjoint(re.split(r"[\s,]+", words(page)))


def test_a_moved_run_gets_the_same_report_again(run, trait, cohort, tmp_path):
    moved = shutil.copytree(run, tmp_path / "moved")
    own, original = moved / trait / "report.html", (run / trait / "report.html").read_bytes()
    own.unlink()
    api.run(out=moved, **LAYERED, report=False, **cohort, **NETWORK)
    assert not own.exists()
    api.run(out=moved, **LAYERED, **cohort, **NETWORK)
    assert own.read_bytes() == original
    own.write_text("my notes")
    with pytest.raises(ArtifactError, match="--force"):
        api.report(moved, pheno_name=trait)
    assert api.report(moved, pheno_name=trait, fdr=0.2, force=True) == [own]
    assert own.read_bytes() == original


def test_fits_without_their_knockoffs_go_to_stdout(run, trait, tmp_path, capsysbinary):
    fits = [shutil.copytree(run / name, tmp_path / name) for name in ("fit.ld", "fit.genes")]
    with pytest.raises(UsageError, match="--pheno-name"):
        api.report(*fits)
    assert api.report(*fits, pheno_name=trait) == []
    text = words(capsysbinary.readouterr().out.decode())
    assert "the knockoffs folder has gone" in text
    assert "0.1 for layer ld" in text


def test_a_changed_run_never_replaces_its_report_or_fills_a_terminal(run, trait, monkeypatch):
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    with pytest.raises(UsageError, match="--out"):
        api.report(run, pheno_name=trait, fdr=0.05, force=True)


def test_a_large_folder_is_diagnosed_in_part(run, trait, monkeypatch):
    monkeypatch.setattr(findings_module, "DIAGNOSED_VARIANTS", 1)
    findings = Results([run]).findings(trait)
    diagnosis = findings.diagnoses[0]
    assert diagnosis.blocks == 1 < diagnosis.all_blocks
    assert len(diagnosis.groups) < len(findings.groups[0])


@pytest.mark.parametrize(
    ("options", "phrases", "figures"),
    [
        ({"method": "lasso", "guarantee": True}, ["one lasso regression", "Ren and Barber 2024"], set()),
        ({"method": "group-lasso", "copies": 1}, ["group lasso", "1 model-X knockoff copy "], set()),
        ({"method": "marginal"}, ["For comparison only. This analysis uses the marginal method"], set()),
        (
            {"config": "paper", "l1": "1e-4,1e-3"},
            ["the paper recipe and the residual generator"],
            {"curves", "agreement"},
        ),
    ],
)
def test_each_method_is_described_as_it_is(cohort, trait, tmp_path, options, phrases, figures):
    api.run(out=tmp_path / "r", pheno_name=trait, **cohort, **NETWORK, **options)
    page = (tmp_path / "r" / "report.html").read_text(encoding="utf-8")
    assert [phrase for phrase in phrases if phrase not in words(page)] == []
    assert {name for name in ("curves", "agreement") if f"figure-{name}" in images(page)} == figures
    assert ("For comparison only" in page) == (options.get("method") not in ("lasso", "group-lasso"))


def test_one_variant_is_no_discovery(tmp_path):
    page = page_of(scores_table(tmp_path / "one.tsv", 1, 1), tmp_path=tmp_path)
    assert "No discoveries among 1 group at a target FDR of 0.1. The smallest q reached is 0.2." in words(page)
    assert set(images(page)) == {"figure-manhattan", "figure-association", "figure-scores"}


def test_lambda_is_the_median_chi_square_over_that_of_noise(tmp_path):
    p = chi2.sf(1.3 * chi2.ppf(np.arange(1, 1000) / 1000, 1), 1)
    assert "inflation, is 1.30" in words(page_of(scores_table(tmp_path / "t", 999, 5, P=p), tmp_path=tmp_path))


def test_a_million_variants_stay_under_ten_megabytes(tmp_path):
    page = page_of(scores_table(tmp_path / "large.tsv", 1_000_000, 6000), tmp_path=tmp_path)
    assert len(page.encode()) < 10_000_000
    assert "These are the strongest 5,000 of" in words(page)
    assert sum(name.startswith("locus") for name in images(page)) == MOST_CLOSE_UPS


def test_plot_writes_the_figures_of_the_report(run, trait, tmp_path):
    shown = images((run / trait / "report.html").read_text(encoding="utf-8"))
    written = api.plot(run, pheno_name=trait, out=tmp_path / "all", format="svg")
    assert {path.stem: svg_texts(path.read_bytes()) for path in written} == {
        name.removeprefix("figure-"): svg_texts(content) for name, content in shown.items()
    }
    assert api.plot(run, pheno_name=trait, out=tmp_path / "curves.svg", figure="curves")
    last = Results([run]).findings(trait).discoveries.row(-1, named=True)
    for wanted in (last["LOCUS"], last["GROUP"], last["ID"]):
        (alone,) = api.plot(run, pheno_name=trait, out=tmp_path / "one.svg", locus=wanted)
        assert svg_texts(alone.read_bytes()) == svg_texts(shown[f"locus-{last['LOCUS']}"])


@pytest.mark.parametrize(("format", "start"), [("png", b"\x89PNG"), ("pdf", b"%PDF"), ("svg", b"<?xml")])
def test_plot_is_repeatable_and_keeps_another_file(tmp_path, format, start):
    table, out = scores_table(tmp_path / "t.tsv", 100, 5, ID=pl.lit("$\\x$")), tmp_path / f"figure.{format}"
    assert api.plot(table, out=out) == api.plot(table, out=out) == [out]
    assert out.read_bytes().startswith(start)
    with pytest.raises(ArtifactError, match="--force"):
        api.plot(table, out=out, figure="scores")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"out": "f.jpg"}, "expected a .png"),
        ({"format": "pdf"}, "names a .png"),
        ({"figure": "curves"}, "no record of the training"),
        ({"figure": "manhatan"}, "nearest: manhattan"),
        ({"locus": "nowhere"}, "numbered 1 to"),
        ({"locus": 1, "figure": "scores"}, "--figure locus"),
        ({"fdr": 0}, "fdr"),
    ],
)
def test_plot_refuses_what_it_cannot_draw(tmp_path, options, message):
    table = scores_table(tmp_path / "t.tsv", 100, 5)
    with pytest.raises(UsageError, match=message):
        api.plot(table, **{**options, "out": tmp_path / options.get("out", "f.png")})
    assert list(tmp_path.iterdir()) == [table]


def test_genes_of_other_chromosomes_are_refused(tmp_path):
    (tmp_path / "genes.bed").write_text("chr9\t0\t100\tA\n")
    with pytest.raises(InputError, match="no chromosome in common"):
        page_of(scores_table(tmp_path / "t.tsv", 100, 5), genes=tmp_path / "genes.bed", tmp_path=tmp_path)


def test_the_command_confirms_a_report_without_torch_or_pyplot(run, trait):
    command = [sys.executable, "-X", "importtime", "-m", "hidemk_cli", "report", run, "--pheno-name", trait]
    done = subprocess.run([*command, "--threads", "1"], capture_output=True, text=True, check=True)
    imported = set(re.findall(r"\| +(\S+)$", done.stderr, re.MULTILINE))
    assert "matplotlib.figure" in imported
    assert imported.isdisjoint({"torch", "matplotlib.pyplot"})
    assert done.stdout == ""


def test_the_page_works_offline_in_a_browser(tmp_path):
    playwright = pytest.importorskip("playwright.sync_api")
    if not (chromium := shutil.which("chromium")):
        pytest.skip("no chromium on the PATH")
    hostile = pl.when(pl.col("POS") == 1).then(pl.lit(HOSTILE)).otherwise("ID")
    table = scores_table(tmp_path / "t.tsv", 400, 12, ID=hostile)
    (tmp_path / "genes.bed").write_text("chr1\t0\t5000\t<b>$x^$</b>\n")
    (out,) = api.report(table, genes=tmp_path / "genes.bed", pheno_name=HOSTILE, out=tmp_path / "report.html")
    assert {HOSTILE[:29] + "…", "<b>$x^$</b>"} <= set(svg_texts(images(out.read_text(encoding="utf-8"))["locus-1"]))
    complaints, requests = [], []
    with playwright.sync_playwright() as driver:
        browser = driver.chromium.launch(executable_path=chromium, args=[*FLAGS.split(), "--disable-sync"])
        page = browser.new_context(offline=True).new_page()
        for event in ("console", "pageerror", "dialog"):
            page.on(event, lambda complaint: complaints.append(complaint))
        page.on("request", lambda request: requests.append(request.url))
        page.goto(out.as_uri())

        def column(title):
            index = page.locator("#table th").all_inner_texts().index(title)
            return page.locator(f"#table tbody tr:visible td:nth-child({index + 1})").all_inner_texts()

        names = column("Lead variant")
        assert HOSTILE in names and page.inner_text("h1") == HOSTILE
        assert page.locator("#table img, #table b, h1 *").count() == 0
        for falling in (False, True):
            page.get_by_role("button", name=re.compile(r"^W\b")).click()
            w = [float(text) for text in column("W")]
            assert w == sorted(w, reverse=falling)
        page.fill("#search", "ONERROR")
        assert column("Lead variant") == [HOSTILE]
        assert page.inner_text("#shown") == f"1 of {len(names)}"
        assert page.locator("#locus-1").is_hidden()
        page.locator("#table tbody tr:visible a").click()
        playwright.expect(page.locator("#locus-1 img")).to_be_in_viewport()
        page.locator(".tabs a").nth(2).click()
        assert page.locator(".locus:visible").get_attribute("id") == "locus-3"
        assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0)")
        browser.close()
    assert complaints == []
    assert [url for url in requests if not url.startswith("data:")] == [out.as_uri()]
