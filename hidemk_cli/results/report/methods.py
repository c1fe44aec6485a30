"""A paper's methods paragraph, from the settings that were used, with its references."""

import re
from typing import Any

from hidemk_cli import __version__
from hidemk_cli.cohort.refinement import REFINED
from hidemk_cli.cohort.structure import COMPONENT
from hidemk_cli.models.fit import Fit
from hidemk_cli.results.report.canvas import counted
from hidemk_cli.results.report.findings import Findings

HIDEMK, SCIT, MODEL_X = "Kassani et al. 2022", "He et al. 2021", "Candès et al. 2018"
MULTIPLE, MULTILAYER, E_VALUES = "Roquero Gimenez and Zou 2019", "Katsevich and Sabatti 2019", "Ren and Barber 2024"
SUSIE = "Wang et al. 2020"
REFERENCES = {
    SUSIE: "Wang G, Sarkar A, Carbonetto P, Stephens M (2020). A simple new approach to variable selection in "
    "regression, with application to genetic fine mapping. J R Stat Soc B 82:1273-1300.",
    MODEL_X: "Candès E, Fan Y, Janson L, Lv J (2018). Panning for gold: 'model-X' knockoffs for high dimensional "
    "controlled variable selection. J R Stat Soc B 80:551-577.",
    MULTIPLE: "Roquero Gimenez J, Zou J (2019). Improving the stability of the knockoff procedure: multiple "
    "simultaneous knockoffs and entropy maximization. AISTATS, PMLR 89:2184-2192.",
    SCIT: "He Z, et al. (2021). Identification of putative causal loci in whole-genome sequencing data via knockoff "
    "statistics. Nat Commun 12:3152.",
    HIDEMK: "Kassani PH, Lu F, Le Guen Y, Belloy ME, He Z (2022). Deep neural networks with controlled variable "
    "selection for the identification of putative causal genetic variants. Nat Mach Intell 4:761-771.",
    MULTILAYER: "Katsevich E, Sabatti C (2019). Multilayer knockoff filter: controlled variable selection at multiple "
    "resolutions. Ann Appl Stat 13:1-33.",
    E_VALUES: "Ren Z, Barber RF (2024). Derandomised knockoffs: leveraging e-values for false discovery rate control. "
    "J R Stat Soc B 86:122-154.",
}


def methods(findings: Findings) -> tuple[str, list[str]]:
    """The paragraph, and the references that it cites."""
    if findings.fits:
        parts = [_by_layer(findings, [part(findings, fit) for fit in findings.fits]) for part in _PARTS]
    else:
        parts = [f"Importance scores of {counted(len(findings.variants), 'variant')} were read from a table."]
    parts += [_filter(findings), _description(findings)]
    if findings.for_comparison:
        parts.append(f"With {listed(findings.for_comparison)}, the FDR can exceed its target.")
    text = " ".join(filter(None, parts))
    return text, [reference for citation, reference in REFERENCES.items() if citation in text]


def listed(items: list[str]) -> str:
    return " and ".join(filter(None, (", ".join(items[:-1]), items[-1])))


def _by_layer(findings: Findings, texts: list[str]) -> str:
    """Once where the layers agree."""
    if len(set(texts)) == 1:
        return texts[0]
    layers = findings.selection.layers
    return " ".join(f"In layer {layer.name}, {text[0].lower()}{text[1:]}" for layer, text in zip(layers, texts) if text)


def _trait(findings: Findings, fit: Fit) -> dict[str, Any]:
    return fit.traits[fit.trait_index(findings.trait)]


def _data(findings: Findings, fit: Fit) -> str:
    trait, settings = _trait(findings, fit), fit.plan["settings"]
    samples = counted(trait["samples"], "sample")
    if trait["binary"]:
        samples += f" ({counted(trait['cases'], 'case')}, {counted(trait['samples'] - trait['cases'], 'control')})"
    if events := trait.get("events"):
        samples += f" ({counted(events, 'event')}), by Cox's model with Breslow's rule for ties,"
    rules = [f"a minor allele count of at least {max(1, settings['mac'])}"]
    rules += [f"a minor allele frequency of at least {settings['maf']:g}"] * bool(settings["maf"])
    rules += [f"at most {100 * settings['geno']:g}% missing calls"]
    imputed = "INFO" in fit.variants.columns
    rules += [f"an imputation R2 of at least {settings['min_info']:g}"] if imputed else []
    drawn, fitted = fit.manifest["knockoffs"]["seed"], fit.manifest["seed"]
    seeds = f"seed {drawn}" if drawn == fitted else f"seed {drawn} for the knockoffs and {fitted} for the model"
    filled = " Missing calls were drawn from a model of the neighbouring variants."
    filled *= bool(fit.plan["counts"].get("missing calls filled in"))
    rounded = " Dosages were rounded to calls." * (imputed and settings["generator"] == "genotype")
    if fit.plan["counts"].get(REFINED):
        rounded += " Uncertain calls were corrected by regression calibration on the neighbouring variants."
    return (
        f"We analysed the {trait_kind(trait)} trait {trait['name']} in {samples} with "
        f"hidemk {fit.manifest['hidemk_version']} ({seeds}), at "
        f"{counted(len(findings.variants), 'variant')} with {listed(rules)}.{rounded}{filled}"
    )


def trait_kind(trait: dict[str, Any]) -> str:
    return "time-to-event" if trait.get("events") else "binary" if trait["binary"] else "quantitative"


def _groups(findings: Findings, fit: Fit) -> str:
    settings, kind = fit.plan["settings"], fit.plan["grouping"]
    if kind == "none":
        return "Each variant was tested on its own."
    size = settings["groups"].partition(":")[2]
    joined = "0.5, with each cluster that its neighbours nearly determine joined to one of them"
    how = {
        "ld": f"by {settings['linkage']}-linkage clustering of their correlations, cut at |r| = {size or joined}",
        "genes": "by gene, with windows between the genes",
        "windows": f"by windows of {size} kb",
    }.get(kind, "from a supplied list")
    return f"The variants were tested in {counted(fit.plan['counts']['groups'], 'group')}, formed {how}."


def _copies(findings: Findings, fit: Fit) -> str:
    settings = fit.plan["settings"]
    how = {
        "genotype": "as genotypes from a model of each variant given its correlated neighbours",
        "residual": "as a linear fit to each variant's correlated neighbours plus permuted residuals",
    }[settings["generator"]]
    copies = counted(settings["copies"], "model-X knockoff copy", "model-X knockoff copies")
    return (
        f"We drew {copies} ({MODEL_X}) of each "
        f"group by sequential conditional independent tuples (SCIT; {SCIT}), {how}"
        f"{' and the covariates' * bool(fit.plan['covariates'])}"
        f"{f', in each of {findings.draws} independent draws' * (findings.draws > 1)}."
    )


def _model(findings: Findings, fit: Fit) -> str:
    settings = fit.manifest["settings"]
    if settings["method"] != "hidemk":
        how = {
            "lasso": "by their absolute coefficients in one lasso regression",
            "marginal": "one at a time, by the absolute z of a marginal score test",
            "group-lasso": "by the penalty at which their group enters the path of a group lasso",
        }
        return f"Originals and copies were scored {how[settings['method']]}."
    layers = ["a unit per variant", f"{settings['channels']} per region of {settings['kernel_size']} variants"]
    shape = listed([*layers[: settings["depth"]], f"{settings['dense_units']} dense units"])
    networks = (
        f"{counted(settings['members'], 'hierarchical neural network')} ({shape}; {settings['activation']} activation)"
    )
    if settings["recipe"] != "default":
        combined = {"paper": "median", "stabilized": "loss-weighted mean"}[settings["recipe"]]
        return (
            f"Originals and copies were scored by {'Stabilized ' * (settings['recipe'] == 'stabilized')}HiDe-MK "
            f"({HIDEMK}), as the absolute {combined} of the mean gradients of {networks}, whose L1 weight (of "
            f"{len(settings['l1'])}) and epochs (at most {settings['epochs']}) were chosen by "
            f"{settings['folds']}-fold cross-validation."
        )
    terms = ["additive", "dominance"] + ["screened two- and three-way interaction"] * (settings["pair_variants"] > 1)
    terms += [f"gene-by-{name}" for name in filter(None, [_trait(findings, fit).get("environment")])]
    burdens = [each.plan["grouping"] not in ("ld", "none") for each in findings.fits]
    terms += ["burden" if all(burdens) else "(for genes, windows or supplied groups) burden"] * any(burdens)
    text = (
        f"Originals and copies were fitted together, with {listed(terms)} terms, and scored by their posterior mean "
        f"absolute effect under a sum of single effects ({SUSIE})"
        + (
            ", whose number and sizes were learned from the whole genome."
            if fit.manifest["format_version"] > 1
            else ", among the terms that a relaxed lasso screened in."
        )
    )
    if crowds := _trait(findings, fit).get("crowds"):
        text += f" In {counted(crowds, 'place')} where effects crowded together, the groups were tested as one."
    if findings.fits.index(fit) not in findings.kept_networks:
        return text
    seen = "screened regions" if settings["screen"] else "all regions"
    return (
        f"{text} An ensemble of {networks} after HiDe-MK ({HIDEMK}) was fitted on {seen}, and its median gradient "
        "score was added where it predicted held-out samples better than those terms."
    )


def _adjustment(findings: Findings, fit: Fit) -> str:
    trait = _trait(findings, fit)
    names = [name for name in trait["covariates"] if not name.startswith("hidemk_x_")]
    own = [name.removeprefix("hidemk_") for name in names if not name.startswith(COMPONENT)]
    components = len(names) - len(own)
    own = list(dict.fromkeys("the larger FID groups" if re.fullmatch(r"FID\d+", name) else name for name in own))
    terms = own if len(own) <= 12 else [counted(len(own), "covariate")]
    terms += [counted(components, "principal component")] * bool(components)
    terms += ["a random effect of family"] * bool(trait["family_variance"])
    text = f"The model adjusted for {listed(terms)}." if terms else "The model had no covariates."
    if "environment" in trait and not (trait["binary"] or trait.get("events")):
        text += f" The residual variance was allowed to differ by {trait['environment']}."
    if conditions := trait.get("conditions"):
        text += f" The groups of the {counted(len(conditions), 'variant')} adjusted for were not tested."
    return text


def _filter(findings: Findings) -> str:
    selection = findings.selection
    several = any(layer.statistics.copies > 1 for layer in selection.layers)
    cited = f"multiple-knockoff filter ({MULTIPLE})" if several else f"knockoff filter ({MODEL_X})"
    target = f"a target false discovery rate (FDR) of {selection.targets[0]:.3g}"
    if findings.layered:
        each = listed([f"{q:.3g} for layer {layer.name}" for q, layer in zip(selection.targets, selection.layers)])
        extended = f", extended to multiple knockoffs ({MULTIPLE})," * several
        how = f"the multilayer knockoff filter ({MULTILAYER}){extended}"
        target = f"target false discovery rates (FDR) of {each}"
    else:
        how = f"the {cited}"
    if selection.e_values:
        rule = "the e-filter" if findings.layered else "e-BH"
        how = f"{rule} on the draws' mean e-values ({E_VALUES}), each from the {cited},"
    elif findings.draws > 1:
        how = f"{how.rstrip(',')}, with W (a power mean) and the copies' wins pooled over the {findings.draws} draws,"
    divided = findings.guarantee and not selection.e_values
    return (
        f"A group's score was the sum of its variants', and groups were selected by {how} at {target}"
        f"{', after division by the constant of the multilayer bound' * divided}"
        f"{'' if findings.fits else f', with hidemk {__version__}'}. The FDR applies to groups, not to the variants "
        "within them."
    )


def _description(findings: Findings) -> str:
    if not findings.fits or findings.selection.sets[0] is None:
        return ""
    how = "Firth's logistic regression" if findings.summary["binary"] else "least squares"
    how = "Cox regression" if findings.summary.get("events") else how
    return (
        f"Posterior inclusion probabilities and 95% credible sets came from a sum of single effects ({SUSIE}) fitted "
        f"to the original genotypes by Gibbs sampling. Effects were estimated by {how}, for each variant alone and "
        "for the lead variants jointly."
    )


_PARTS = (_data, _groups, _copies, _model, _adjustment)
