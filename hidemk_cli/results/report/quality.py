"""The knockoff diagnostics as histograms."""

import numpy as np
from matplotlib.ticker import MaxNLocator

from hidemk_cli.results.report import canvas
from hidemk_cli.results.report.canvas import BLUE, INK, Drawing, Unavailable, counted, label
from hidemk_cli.results.report.findings import Diagnosis, Findings


def diagnostics(findings: Findings) -> Drawing:
    if not findings.fits:
        raise Unavailable("An importance table holds no copies to check; a run's or a fit's folder leads to them.")
    if not findings.diagnoses:
        raise Unavailable("The copies were not checked: the knockoffs folder has gone, has changed or cannot be read.")
    from hidemk_cli.knockoffs.diagnostics import FREQUENCY_Z, LD_ERROR, TOO_CLOSE

    measures = {
        "SIMILARITY": ("Correlation with the copies", TOO_CLOSE, 1),
        "FREQUENCY_Z": ("Frequency difference (z)", FREQUENCY_Z, 1.2 * FREQUENCY_Z),
        "LD_ERROR": ("LD error", LD_ERROR, 1.2 * LD_ERROR),
    }
    figure, rows = canvas.grid([1.35] * len(findings.diagnoses), [1] * len(measures), gap=0.75)
    for row, (layer, diagnosis) in zip(rows, findings.diagnoses.items()):
        for axes, (column, (name, limit, least_top)) in zip(row, measures.items()):
            values = diagnosis.groups[column].to_numpy()
            counts, edges = np.histogram(values, 30, (min(0, values.min()), max(least_top, values.max())))
            axes.stairs(counts, edges, fill=True, color=BLUE, alpha=0.85)
            axes.axvline(limit, color=INK, linewidth=0.7, linestyle="--")
            axes.set(xlabel=name, xlim=(edges[0], edges[-1]))
            axes.xaxis.set_major_locator(MaxNLocator(4, steps=[1, 2, 5, 10]))
            axes.yaxis.set_major_locator(MaxNLocator(4, integer=True))
        row[0].set_ylabel("Groups")
        row[0].set_title(label(findings.layer_title(layer)))
    verdicts = [
        f"{findings.layer_title(layer)}: " * findings.layered + _verdict(findings.diagnoses.get(layer))
        for layer in range(len(findings.fits))
    ]
    caption = (
        "Copies that are nearly equal to their original cost power; copies that differ from it in allele frequency or "
        "in LD put the FDR at risk. Groups beyond a dashed line are flagged, with an allowance for rare variants in LD."
    )
    return Drawing(figure, " ".join([caption, *verdicts]) + " The first draw is shown." * (findings.draws > 1))


def _verdict(diagnosis: Diagnosis | None) -> str:
    if diagnosis is None:
        return "its knockoffs folder has gone, so it was not checked."
    groups = diagnosis.groups
    text = f"{(groups['FLAG'] != 'ok').sum():,} of {counted(len(groups), 'group')} flagged"
    if diagnosis.blocks < diagnosis.all_blocks:
        text += f", in a random {diagnosis.blocks} of the {diagnosis.all_blocks:,} blocks (hidemk diagnose checks all)"
    return f"{text}; {'; '.join(diagnosis.problems) or 'the copies pass'}."
