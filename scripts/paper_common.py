"""What the scripts for the HiDe-MK paper's figures share: its simulation, its network, options, tables and figures."""

import argparse
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import polars as pl
from matplotlib.figure import Figure

from hidemk_cli import api
from hidemk_cli.config import Options, TrainSettings
from hidemk_cli.knockoffs.store import open_knockoffs
from hidemk_cli.models.columns import Columns
from hidemk_cli.models.fit import Scores
from hidemk_cli.models.methods import score_trait
from hidemk_cli.models.network.hierarchy import by_variant
from hidemk_cli.models.network.published import published_data, published_trainer
from hidemk_cli.models.network.trainer import Plan, Trainer
from hidemk_cli.models.response import Response
from hidemk_cli.models.training import compute_threads
from hidemk_cli.runtime import quietly, random_stream
from hidemk_cli.selection.knockoff_filter import FdpCurve, group_scores, knockoff_statistics, meets
from hidemk_cli.simulation.cohorts import Cohort, simulate_cohort
from hidemk_cli.simulation.effects import ARCHITECTURES, Candidates
from hidemk_cli.simulation.files import write_plink
from hidemk_cli.simulation.traits import PlantedTrait, draw_cases

CAUSAL, PREVALENCE, NOISE_VARIANCE, SQUARE_FACTOR = 4, 0.1, 2, 2
BURDEN_VARIANCES = {"quantitative": 0.06, "binary": 0.2}  # the sum of beta^2 var(g)
TARGETS = np.arange(1, 21) / 100
BLUE, ORANGE, GREEN = "#0072B2", "#D55E00", "#009E73"

Row = dict[str, Any]


def paper_trait(cohort: Cohort, kind: str, rng: np.random.Generator) -> PlantedTrait:
    """X1 + 2 (beta . g)^2: with noise of variance 2, or as the log odds."""
    frequencies = cohort.variants["ALT_FREQ"].to_numpy()
    rows = np.arange(len(frequencies))
    candidates = Candidates(cohort.genotypes, frequencies, np.zeros_like(rows), None, rows)
    [(causal, square)] = ARCHITECTURES["squared"](candidates, CAUSAL, rng)
    maf = candidates.maf(causal)
    unscaled_variance = (cohort.genotypes[causal].var(axis=1) / (maf * (1 - maf))).sum()
    covariate = rng.standard_normal(len(square))
    explained = covariate + SQUARE_FACTOR * square * BURDEN_VARIANCES[kind] / unscaled_variance
    values = draw_cases(explained, PREVALENCE, rng) if kind == "binary" else rng.normal(explained, NOISE_VARIANCE**0.5)
    return PlantedTrait(values, covariate, causal)


@dataclass(frozen=True)
class Problem:
    """One trait with one set of knockoffs. Scores are (variants, M + 1), the original first."""

    columns: Columns
    response: Response
    causal: np.ndarray
    seed: int

    def fit(self, settings: TrainSettings) -> Scores:
        """As `hidemk train` does."""
        return score_trait(self.columns, self.response, settings, self.seed)

    def trainer(self, settings: TrainSettings, run: int = 0) -> Trainer:
        """Untrained networks on all samples. Each `run` has its own initial weights and batches."""
        data = published_data(self.columns, self.response, np.ones(len(self.columns), bool), settings, self.seed)
        plan = Plan(f"run {run}", np.full(settings.members, settings.l1[0]), validate=False)
        return published_trainer(data, self.columns.scale, settings, plan, self.seed)

    def trained(self, settings: TrainSettings, run: int = 0) -> Trainer:
        trainer = self.trainer(settings, run)
        for number in range(settings.epochs):
            trainer.epoch(number)
        return trainer

    def unfolded(self, by_region: np.ndarray, regions: np.ndarray) -> np.ndarray:
        """(regions, size, slots) as scores."""
        return self.columns.revealed(by_variant(by_region, regions, len(self.columns)))

    def gradients(self, trainer: Trainer, *, of_mean: bool = True) -> np.ndarray:
        """Each member's signed mean gradients, (members, variants, M + 1)."""
        signed, _ = trainer.network.input_gradients(of_mean=of_mean)
        return np.stack([self.unfolded(member, trainer.data.regions) for member in signed])

    @property
    def true_groups(self) -> np.ndarray:
        return np.isin(np.arange(self.columns.groups.max() + 1), self.columns.groups[self.causal])

    def w(self, scores: np.ndarray) -> np.ndarray:
        """Each group's W: tau where the original wins, and otherwise 0."""
        return knockoff_statistics(group_scores(scores, self.columns.groups)).w

    def outcomes(self, scores: np.ndarray, **labels: Any) -> list[Row]:
        """A row for each target. RANKED, which needs no threshold, is the share of the k true groups in the top k."""
        q = FdpCurve.pooled(knockoff_statistics(group_scores(scores, self.columns.groups))).q_values()
        true, w = self.true_groups, self.w(scores)
        ranked = (w[true] > np.sort(w)[-true.sum() - 1]).mean()
        return [
            {
                **labels,
                "TARGET": target,
                "POWER": found[true].mean(),
                "FDR": found[~true].sum() / max(1, found.sum()),
                "RANKED": ranked,
            }
            for target, found in zip(TARGETS, meets(q, TARGETS[:, None]))
        ]


class Replicate:
    """A cohort of the paper's design, with a trait of each kind."""

    def __init__(self, args: argparse.Namespace, number: int, folder: Path) -> None:
        self.folder, self.threads = folder, args.threads
        self.seed = int(random_stream(args.seed, "paper replicate", number).integers(1 << 31))
        self.cohort = simulate_cohort(
            kind="pruned", samples=args.samples, variants=args.variants, loci=1, seed=self.seed
        )
        write_plink(self.cohort, folder / "cohort", self.seed)

    def problem(self, kind: str, config: str = "paper", copies: int = 5) -> Problem:
        path = self.folder / f"{config}-{copies}"
        if not path.exists():
            general = {"seed": self.seed, "threads": self.threads, "device": "cpu"}
            api.knockoffs(bfile=self.folder / "cohort", out=path, config=config, copies=copies, **general)
        knockoffs = open_knockoffs(path)
        trait = paper_trait(self.cohort, kind, random_stream(self.seed, f"{kind} trait"))
        covariates = np.column_stack([knockoffs.covariates.values, trait.covariate])
        response = Response(kind, trait.values.astype(float), kind == "binary", covariates, None)
        return Problem(Columns(knockoffs, seed=self.seed, threads=self.threads), response, trait.causal, self.seed)


@contextmanager
def replicate(args: argparse.Namespace, number: int = 0) -> Iterator[Replicate]:
    with TemporaryDirectory() as folder, compute_threads(args.threads), quietly():
        yield Replicate(args, number, Path(folder))


def run_replicates(args: argparse.Namespace, measure: Callable[[Replicate], Iterable[Row]]) -> pl.DataFrame:
    """The rows of every replicate. Those in the file `args.results` are not run again, and new ones are appended."""
    design = {name: getattr(args, name) for name in ("seed", "samples", "variants", "epochs")}
    saved = pl.read_ndjson(args.results).filter(**design).to_dicts() if args.results and args.results.exists() else []
    rows = [row for row in saved if row["REPLICATE"] < args.replicates]
    for number in sorted(set(range(args.replicates)) - {row["REPLICATE"] for row in rows}):
        with replicate(args, number) as current:
            new = [{**design, "REPLICATE": number, **row} for row in measure(current)]
        rows += new
        if args.results:
            with args.results.open("a") as stream:
                stream.write(pl.DataFrame(new).write_ndjson())
        print(f"replicate {number + 1} of {args.replicates}", file=sys.stderr)
    return pl.DataFrame(rows)


def preset(name: str, **changes: Any) -> TrainSettings:
    return Options((TrainSettings,), name, changes)[TrainSettings]


def tuned(settings: TrainSettings, fit: Scores, **changes: Any) -> TrainSettings:
    """The settings with only the L1 weight and the epoch that the search of `fit` chose."""
    index, epoch = fit.stored["chosen"][0]
    return replace(settings, l1=(float(fit.stored["l1"][index]),), epochs=int(epoch), **changes)


def at_least(least: int) -> Callable[[str], int]:
    def count(text: str) -> int:
        if int(text) < least:
            raise argparse.ArgumentTypeError(f"must be at least {least}")
        return int(text)

    return count


def make_parser(
    description: str | None, figure: str, *, replicates: int, unit: str, resumable: bool = False, epochs: bool = True
) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--replicates", type=at_least(2), default=replicates, help=f"{unit} (default: %(default)s)")
    parser.add_argument("--samples", type=at_least(200), default=10_000)
    parser.add_argument("--variants", type=at_least(2 * CAUSAL), default=475)
    if epochs:
        parser.add_argument("--epochs", type=at_least(2), default=preset("paper").epochs, help="the most to search")
    if resumable:
        parser.add_argument("--results", type=Path, help="a file that keeps finished replicates, to resume or extend")
    parser.add_argument("--seed", type=at_least(0), default=1)
    parser.add_argument("--threads", type=at_least(1), default=1)
    parser.add_argument("--figure", type=Path, default=Path(__file__).parents[1] / "docs/figures" / figure)
    return parser


def mean_and_error(values: Any) -> tuple[np.ndarray, np.ndarray]:
    """Over the first axis."""
    values = np.asarray(values)
    return values.mean(axis=0), values.std(axis=0, ddof=1) / np.sqrt(len(values))


def cell(values: Any, digits: int = 2) -> str:
    mean, error = mean_and_error(values)
    return f"{mean:.{digits}f} ({error:.{digits}f})"


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    print("|", " | ".join(header), "|\n" + "|---" * len(header) + "|")
    for row in rows:
        print("|", " | ".join(map(str, row)), "|")
    print()


def save(figure: Figure, path: Path) -> None:
    for panel in figure.axes:
        if not panel.images:
            panel.spines[["top", "right"]].set_visible(False)
            panel.grid(axis="y", color="0.92")
            panel.set_axisbelow(True)
    path.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(path, dpi=150)
