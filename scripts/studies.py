"""What the power and FDR scripts share: simulated cohorts on disk, planted traits, and a Markdown table."""

import argparse
import tempfile
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from hidemk_cli import api
from hidemk_cli.config import General, Options, TrainSettings
from hidemk_cli.knockoffs.store import Knockoffs, open_knockoffs
from hidemk_cli.runtime import quietly, random_stream
from hidemk_cli.simulation import files
from hidemk_cli.simulation.calibration import importance_tables
from hidemk_cli.simulation.cohorts import Cohort, simulate_cohort
from hidemk_cli.simulation.traits import PlantedTrait, plant_trait

TRAITS_PER_COHORT = 10


@dataclass(frozen=True)
class Study:
    cohort: Cohort
    prefix: Path
    general: General

    def knockoffs(self, **options: Any) -> Knockoffs:
        """Drawn once for each set of options."""
        out = Path(f"{self.prefix}-{'-'.join(f'{name}{value}' for name, value in options.items())}")
        options = {"seed": self.general.seed, "threads": self.general.threads, "genes": f"{self.prefix}.gtf"} | options
        return open_knockoffs(api.knockoffs(bfile=self.prefix, out=out, **options))

    def plant(self, label: str, count: int, **trait: Any) -> list[PlantedTrait]:
        """On the true genotypes, ancestry and families, of which the methods see only what the files hold."""
        cohort, seed = self.cohort, self.general.seed
        known = {"ancestry": cohort.ancestry, "families": cohort.families, "sex": cohort.samples["SEX"].to_numpy()}
        return [
            plant_trait(cohort.genotypes, cohort.variants, random_stream(seed, label, number), **known, **trait)
            for number in range(count)
        ]

    def score(
        self, knockoffs: Knockoffs, traits: Sequence[PlantedTrait], config: str | None = None, **options: Any
    ) -> Iterator[pl.DataFrame]:
        return importance_tables(
            knockoffs, traits, Options((TrainSettings,), config, options)[TrainSettings], self.general
        )

    def rows(self, knockoffs: Knockoffs, trait: PlantedTrait) -> np.ndarray:
        """The causal variants that passed the folder's filters, as its rows."""
        return np.flatnonzero(knockoffs.variants["ID"].is_in(self.cohort.variants["ID"].gather(trait.causal).implode()))


def studies(arguments: argparse.Namespace, **design: Any) -> Iterator[tuple[Study, int]]:
    """A new cohort for every ten traits, with the number of traits to plant on it."""
    for first in range(0, arguments.replicates, TRAITS_PER_COHORT):
        seed = 1000 * arguments.seed + first
        cohort = simulate_cohort(seed=seed, **design)
        with tempfile.TemporaryDirectory() as folder, quietly():
            prefix = Path(folder, "cohort")
            files.write_plink(cohort, prefix, seed)
            files.write_gtf(files.simulate_genes(cohort.variants, random_stream(seed, "genes")), Path(f"{prefix}.gtf"))
            yield (
                Study(cohort, prefix, General(seed, arguments.threads, "cpu")),
                min(TRAITS_PER_COHORT, arguments.replicates - first),
            )


def parser(description: str | None, replicates: int) -> argparse.ArgumentParser:
    made = argparse.ArgumentParser(description=description, formatter_class=argparse.RawDescriptionHelpFormatter)
    made.add_argument("--replicates", type=int, default=replicates, help="traits for each row")
    made.add_argument("--seed", type=int, default=1)
    made.add_argument("--threads", type=int, default=0)
    return made


def run_one(description: str | None, *experiments: Callable[[argparse.Namespace], None]) -> None:
    """The one that the command line names."""
    options, named = parser(description, replicates=20), {each.__name__: each for each in experiments}
    options.add_argument("experiment", choices=named)
    arguments = options.parse_args()
    named[arguments.experiment](arguments)


def estimate(values: Sequence[float]) -> str:
    """A mean, with its standard error."""
    return (
        "-"
        if np.isnan(values).all()
        else f"{np.mean(values):.2f} ({np.std(values, ddof=1) / np.sqrt(len(values)):.2f})"
    )


def table_printer(*header: str) -> Callable[..., None]:
    def row(*cells: object) -> None:
        print("| " + " | ".join(map(str, cells)) + " |", flush=True)

    row(*header)
    row(*["---"] * len(header))
    return row
