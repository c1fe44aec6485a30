"""Power and FDR on imputed genotypes, beside the true ones: by --min-info, and by rounding or drawing the calls.

Traits come from the true genotypes. A discovery is true if it holds a cause, and near if it is within 50 kb of one.
"""

import re
from collections import defaultdict
from dataclasses import replace
from pathlib import Path

import numpy as np
from studies import estimate, parser, studies, table_printer

from hidemk_cli import api
from hidemk_cli.knockoffs.store import open_knockoffs
from hidemk_cli.runtime import random_stream
from hidemk_cli.selection.discoveries import select_groups
from hidemk_cli.simulation import files
from hidemk_cli.simulation.imputing import genotype_chances, unimputed_chances, write_imputed

NEAR = 50_000


def main() -> None:
    options = parser(__doc__, replicates=20)
    options.add_argument("--heritability", type=float, default=0.15)
    options.add_argument("--only", default="", help="the rows whose names match this")
    arguments, outcomes = options.parse_args(), defaultdict(list)
    for study, count in studies(arguments, samples=5000, variants=1600, loci=4):
        cohort, seed, prefix = study.cohort, study.general.seed, study.prefix
        traits = study.plant("imputed", count, causal=10, heritability=arguments.heritability, min_maf=0.05)
        halves = np.concatenate([trait.causal[::2] for trait in traits])
        for name, lacking, model in (
            ("all", halves[:0], genotype_chances),
            ("half", halves, genotype_chances),
            ("unimputed", halves[:0], unimputed_chances),
        ):
            probabilities = model(cohort, random_stream(seed, "imputation"))
            write_imputed(cohort, Path(f"{prefix}-{name}"), lacking, probabilities, False)
        rng, chances = random_stream(seed, "calls"), genotype_chances(cohort, random_stream(seed, "imputation"))
        drawn = np.array(
            [(rng.random((len(row), 1)) > row.cumsum(axis=1)[:, :2]).sum(axis=1) for row in chances], np.int8
        )
        files.write_plink(replace(cohort, genotypes=drawn), Path(f"{prefix}-drawn"), seed)
        arms = {
            "True genotypes": {"bfile": prefix},
            **{f"Rounded, R2 from {r2}": {"bgen": f"{prefix}-all.bgen", "min_info": r2} for r2 in (0.3, 0.8)},
            "Drawn, R2 from 0.3": {"bfile": f"{prefix}-drawn"},
            "Rounded, R2 from 0.3, half of the causes untyped": {"bgen": f"{prefix}-half.bgen", "min_info": 0.3},
            "Not imputed: each variant has errors of its own": {"bgen": f"{prefix}-unimputed.bgen"},
        }
        for number, (name, given) in enumerate(arm for arm in arms.items() if re.search(arguments.only, arm[0])):
            folder = api.knockoffs(**given, out=f"{prefix}-{number}", seed=seed, threads=arguments.threads)
            for trait, table in zip(traits, study.score(knockoffs := open_knockoffs(folder), traits)):
                found, causes = select_groups([table]).table(), cohort.variants[trait.causal]
                true = found["GROUP"].is_in(table["GROUP"].gather(study.rows(knockoffs, trait)).implode()).to_numpy()
                start, end, chromosome = (found[column].to_numpy()[:, None] for column in ("START", "END", "CHROM"))
                places = causes["POS"].to_numpy()
                near = (chromosome == causes["CHROM"].to_numpy()) & (start - NEAR <= places) & (places <= end + NEAR)
                errors = np.array([(~true).sum(), (~near.any(axis=1)).sum()]) / max(1, len(found))
                held = table["GROUP"].gather(study.rows(knockoffs, trait)).is_in(found["GROUP"].implode()).sum()
                size = found["N_VARIANTS"].mean() or np.nan
                outcomes[name].append((held / len(causes), errors[0], size, errors[1]))
    row = table_printer("Genotypes", "Power", "FDR", "Variants in a discovery", "Discoveries near no cause")
    for name, found in outcomes.items():
        row(name, *map(estimate, np.transpose(found)))


if __name__ == "__main__":
    main()
