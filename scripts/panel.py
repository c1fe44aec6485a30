"""Power and FDR at a target of 0.1 on many kinds of trait, for several methods on the same traits.

python scripts/panel.py --methods default,lasso --replicates 40
python scripts/panel.py saturating threshold --methods default,no-network
"""

from collections import defaultdict
from typing import Any

import numpy as np
from studies import estimate, parser, studies, table_printer

from hidemk_cli.simulation.calibration import judge

COHORTS: dict[str, dict[str, Any]] = {
    "pruned": {"kind": "pruned", "samples": 10_000, "variants": 475, "loci": 1},
    "array": {"samples": 10_000, "variants": 500},
    "gaps": {"samples": 10_000, "variants": 500, "missing_rate": 0.08},
    "mixed": {"samples": 5000, "variants": 1000, "loci": 20, "populations": 2},
    "related": {"samples": 2000, "variants": 2000, "loci": 22, "family_size": 8},
    "x": {"samples": 5000, "variants": 600, "loci": 2, "x_chromosome": True},
    "genome": {"samples": 10_000, "variants": 15_000, "loci": 30},
    "sibships": {"samples": 5000, "variants": 4400, "loci": 44, "family_size": 5},
    "10k": {"samples": 10_000, "variants": 1500, "loci": 6},
    "100k": {"samples": 100_000, "variants": 1500, "loci": 6},
}
COMMON = {"causal": 8, "min_maf": 0.05}
CROWDED = {"causal": 20, "min_maf": 0.05, "heritability": 0.1}
SCENARIOS: dict[str, tuple[str, dict[str, Any]]] = {
    "paper": ("pruned", {"kind": "squared", "causal": 4, "heritability": 0.08}),
    "paper-binary": ("pruned", {"kind": "squared", "causal": 4, "heritability": 0.4, "prevalence": 0.1}),
    "rare": ("pruned", {"causal": 10, "heritability": 0.015}),
    "rare-binary": ("pruned", {"causal": 10, "heritability": 0.06, "prevalence": 0.1}),
    "common": ("array", {**COMMON, "heritability": 0.025}),
    "common-binary": ("array", {**COMMON, "heritability": 0.1, "prevalence": 0.1}),
    "recessive": ("array", {"kind": "recessive", "causal": 6, "min_maf": 0.1, "heritability": 0.02}),
    "epistatic": ("array", {"kind": "epistatic", "causal": 6, "min_maf": 0.05, "heritability": 0.04}),
    "null-binary": ("pruned", {"kind": "null", "prevalence": 0.1}),
    "strong": ("array", {**COMMON, "heritability": 0.35}),
    "structured": ("mixed", {**COMMON, "heritability": 0.08, "ancestry_share": 0.08}),
    "families": ("related", {"causal": 10, "min_maf": 0.05, "heritability": 0.3, "family_share": 0.1}),
    "missing": ("gaps", {**COMMON, "heritability": 0.35}),
    "adjusted": ("array", {**COMMON, "heritability": 0.2, "heritable_covariate": True}),
    "x": ("x", {**COMMON, "heritability": 0.08, "sex_share": 0.2}),
    "threshold": ("array", {"kind": "threshold", **CROWDED}),
    "saturating": ("array", {"kind": "saturating", **CROWDED}),
    "three-way": ("array", {"kind": "three-way", "causal": 6, "min_maf": 0.05, "heritability": 0.08}),
}
# These take longer, and run only when they are named.
POLYGENIC = {"kind": "polygenic", "causal": 1000, "heritability": 0.6}
LARGE_SCENARIOS: dict[str, tuple[str, dict[str, Any]]] = {
    "polygenic": ("genome", POLYGENIC),
    "polygenic-binary": ("genome", {**POLYGENIC, "prevalence": 0.05}),
    "genome-pairs": ("genome", SCENARIOS["epistatic"][1]),
    "polygenic-relatives": ("sibships", {**POLYGENIC, "causal": 400, "eligible": np.arange(4400) < 2200}),
    **{f"polygenic-{size}": (size, {**POLYGENIC, "causal": 50, "heritability": 0.1}) for size in ("10k", "100k")},
}
# Options of `knockoffs`, and of `train`.
METHODS: dict[str, tuple[dict[str, Any], dict[str, Any]]] = {
    "default": ({}, {}),
    "one-draw": ({"draws": 1}, {}),
    "lasso-one-draw": ({"draws": 1}, {"method": "lasso"}),
    "no-network": ({}, {"hierarchy": False}),
    "unmerged": ({}, {"merge_crowds": False}),
    "strict": ({"strict": True}, {}),
    "lasso": ({}, {"method": "lasso"}),
    "group-lasso": ({}, {"method": "group-lasso"}),
    "marginal": ({}, {"method": "marginal"}),
    "paper": ({"config": "paper"}, {"config": "paper"}),
    "stabilized": ({"config": "stabilized"}, {"config": "stabilized"}),
}


def main() -> None:
    options = parser(__doc__, replicates=40)
    options.add_argument(
        "scenarios", nargs="*", help=f"default: all of {', '.join(SCENARIOS)}; also {', '.join(LARGE_SCENARIOS)}"
    )
    options.add_argument("--methods", default="default,lasso", help=f"among {', '.join(METHODS)}")
    arguments = options.parse_args()
    methods, by_cohort = arguments.methods.split(","), defaultdict(list)
    scenarios = SCENARIOS | LARGE_SCENARIOS
    for name in arguments.scenarios or SCENARIOS:
        by_cohort[scenarios[name][0]].append(name)
    row = table_printer("Scenario", *(f"{method}: {measure}" for method in methods for measure in ("power", "FDR")))
    for cohort, names in by_cohort.items():
        results = defaultdict(list)
        for study, count in studies(arguments, **COHORTS[cohort]):
            for name in names:
                traits = study.plant(name, count, covariate_share=0.25, **scenarios[name][1])
                for method in methods:
                    knockoffs = study.knockoffs(**METHODS[method][0])
                    for trait, table in zip(traits, study.score(knockoffs, traits, **METHODS[method][1])):
                        results[name, method] += judge([table], study.rows(knockoffs, trait), [0.1])
        for name in names:
            row(
                name,
                *(
                    estimate([each[key] for each in results[name, method]])
                    for method in methods
                    for key in ("POWER", "FDR")
                ),
            )


if __name__ == "__main__":
    main()
