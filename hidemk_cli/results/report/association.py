"""The trait as an ordinary GWAS shows it: a Manhattan plot and a QQ plot of each variant's P."""

import numpy as np
import polars as pl
from scipy.special import ndtri

from hidemk_cli.models.tables import GENOME_WIDE_P
from hidemk_cli.results.report import canvas
from hidemk_cli.results.report.canvas import BLUE, DARK, FOUND, GREY, INK, LOG_P, Drawing, Unavailable, dots, key
from hidemk_cli.results.report.findings import Findings
from hidemk_cli.results.report.manhattan import TARGET_DASHES, genome_axis, lay_out, placed

TOWERING = 60  # a peak above this calls for a square-root axis


def association(findings: Findings) -> Drawing:
    contigs = lay_out(findings.variants)
    variants = placed(findings.variants, contigs).drop_nulls("LOG_P")
    if variants.is_empty():
        raise Unavailable("The table has no column P, so there is no plot of p-values.")
    figure, ((genome, quantiles),) = canvas.grid([1.9], (3.2, 1), between=0.55)
    marked = {"Lead of a discovery": (pl.col("LEAD"), FOUND), "Unresolved locus": (pl.col("UNRESOLVED"), BLUE)}
    for shade, colour in enumerate((DARK, GREY)):
        x, y = variants.filter(pl.col("RANK") % 2 == shade).select("X", "LOG_P").to_numpy().T
        dots(genome, x, y, colour, 2.6)
    keys = []
    for name, (chosen, colour) in marked.items():
        if len(leads := variants.filter(chosen)):
            x, y = leads.select("X", "LOG_P").to_numpy().T
            dots(genome, x, y, colour, 4.5, mew=0.4, mec="white", zorder=4)
            keys.append(key(name, colour))
    line = -np.log10(GENOME_WIDE_P)
    keys.append(genome.axhline(line, color=INK, linewidth=0.7, linestyle=TARGET_DASHES, label="P = 5e-8"))
    genome_axis(genome, contigs, last=True)
    canvas.legend_above(genome, keys)

    observed = variants["LOG_P"].sort(descending=True).to_numpy()
    expected = -np.log10((np.arange(len(observed)) + 0.5) / len(observed))
    inflation = genomic_inflation(10 ** -np.median(observed))
    quantiles.plot(*[np.linspace(0, expected[0])] * 2, color=GREY, linewidth=0.6)
    dots(quantiles, expected, observed, DARK, 2.6)
    quantiles.set(xlabel=f"Expected {LOG_P}", xlim=(0, 1.05 * expected[0]))
    quantiles.set_title(f"\N{GREEK SMALL LETTER LAMDA} = {inflation:.2f}")
    top = max(observed[0], line)
    for axes in (genome, quantiles):
        if top > TOWERING:
            canvas.root_scale(axes, "y", 1.1 * top)
        else:
            axes.set_ylim(0, 1.1 * top)
    genome.set_ylabel(LOG_P + " (square-root scale)" * bool(top > TOWERING))
    return Drawing(
        figure,
        "Left: each variant tested alone, given the covariates. A discovery can lie under the line, as it is judged "
        "given the others and by its FDR. Right: the same p-values against those of pure noise. Lambda, the genomic "
        f"inflation, is {inflation:.2f}; many causal variants or long LD raise it, as well as confounding.",
    )


def genomic_inflation(median_p: float) -> float:
    """The median chi-square, relative to that of noise."""
    return float((ndtri(median_p / 2) / ndtri(0.25)) ** 2)
