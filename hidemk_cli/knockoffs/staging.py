"""One pass over the genotype files: variant filters, genome order, and calls at two bits that can be read by row."""

import numpy as np
import polars as pl

from hidemk_cli.artifacts import SCRATCH, Workspace
from hidemk_cli.config import KnockoffSettings
from hidemk_cli.errors import InputError
from hidemk_cli.inputs.chromosomes import canonical, genome_order
from hidemk_cli.inputs.genotypes import DOSAGE_SCALE, Genotypes
from hidemk_cli.knockoffs.packing import call_counts, pack, pad
from hidemk_cli.limits import require_disk
from hidemk_cli.runtime import progress

_TABLE = f"{SCRATCH}/variants.tsv"
_COUNTS = f"{SCRATCH}/counts.json"
_TYPES = {"POS": pl.Int64, "PIECE": pl.Int64, "ROW": pl.Int64, "UNCALLED": pl.Int64, "PROVISIONAL_REF": pl.Boolean}


class Staged:
    """The variants that pass the filters, in genome order. CONTIG is the chromosome's canonical name."""

    def __init__(self, workspace: Workspace) -> None:
        self.workspace = workspace
        self.variants = workspace.table(_TABLE, _TYPES).rechunk()
        self.counts: dict[str, int] = workspace.json(_COUNTS)
        self.filled_from = np.full(len(self.variants), -1)  # the first row of the filled-in piece that holds each row

    def read(self, rows: np.ndarray, kind: str = "calls") -> np.ndarray:
        """Packed `calls`, complete where they have been filled in, or int8 `dosages`."""
        pieces, places = (self.variants[name].to_numpy()[rows] for name in ("PIECE", "ROW"))
        if kind == "calls":
            first = self.filled_from[rows]
            pieces, places = np.where(first < 0, pieces, -1 - first), np.where(first < 0, places, rows - first)
        parts = []
        for piece in np.unique(pieces):
            name = f"{kind}-{piece}" if piece >= 0 else f"filled-{-1 - piece}"
            parts.append(self.workspace.array(f"{SCRATCH}/{name}.npy")[places[pieces == piece]])
        return np.concatenate(parts)[np.argsort(np.argsort(pieces, kind="stable"))]


def stage(
    workspace: Workspace, genotypes: Genotypes, kept: np.ndarray, settings: KnockoffSettings, chr_set: int | None
) -> Staged:
    """`kept` marks the samples to use."""
    if not workspace.has(_TABLE):
        dropped = dict.fromkeys(("missing", "constant", "rare"), 0)
        dosages = settings.generator == "residual"
        tables: list[pl.DataFrame] = []
        seen = 0
        for piece, chunk in enumerate(progress(genotypes.chunks(dosages), "reading")):
            values = chunk.values if kept.all() else chunk.values.compress(kept, axis=1)
            packed = pack(
                np.where(values < 0, values, (values + DOSAGE_SCALE // 2) // DOSAGE_SCALE) if dosages else values
            )
            counts = call_counts(packed, values.shape[1])
            passing = np.ones(len(packed), bool)
            for reason, failing in _failures(counts, settings).items():
                dropped[reason] += int((failing & passing).sum())
                passing &= ~failing
            # Half of what the variants so far foretell, so that a hopeless job is refused at once and no other is.
            seen, passed = seen + len(packed), sum(map(len, tables)) + int(passing.sum())
            rows = max(passed, passed / seen * (genotypes.variant_count or 0) / 2) * (
                settings.copies * settings.draws + 1
            )
            require_disk(rows * packed[0].nbytes * (4 if dosages else 1), workspace.path)
            workspace.save_array(f"{SCRATCH}/calls-{piece}.npy", packed[passing])
            if dosages:
                workspace.save_array(f"{SCRATCH}/dosages-{piece}.npy", pad(values[passing]))
            table = chunk.variants.filter(passing)
            tables.append(
                table.with_columns(PIECE=piece, ROW=pl.int_range(len(table)), UNCALLED=pl.Series(counts[passing, 3]))
            )
        tally = {
            **genotypes.counts,
            "variants dropped by --geno": dropped["missing"],
            "variants dropped as monomorphic": dropped["constant"],
            "variants dropped by --mac or --maf": dropped["rare"],
        }
        if not sum(map(len, tables)):
            reasons = ", ".join(f"{count} {reason}" for reason, count in tally.items() if count)
            raise InputError(f"{genotypes.files[0]}: no variant is left ({reasons})")
        workspace.save_json(_COUNTS, tally)
        workspace.save_table(_TABLE, _in_genome_order(pl.concat(tables), chr_set))
    return Staged(workspace)


def _failures(counts: np.ndarray, settings: KnockoffSettings) -> dict[str, np.ndarray]:
    called = counts[:, :3].sum(axis=1)
    minor = counts[:, 1] + 2 * np.minimum(counts[:, 0], counts[:, 2])
    return {
        "missing": counts[:, 3] > settings.geno * counts.sum(axis=1) + 1e-9,
        "constant": counts[:, :3].max(axis=1) == called,
        "rare": (minor < settings.mac) | (minor < settings.maf * 2 * called - 1e-9),
    }


def _in_genome_order(variants: pl.DataFrame, chr_set: int | None) -> pl.DataFrame:
    names = variants["CHROM"].unique(maintain_order=True).to_list()
    contigs = {name: canonical(name, chr_set) for name in names}
    rank = pl.col("CHROM").replace_strict(genome_order(names, chr_set))
    return variants.with_columns(CONTIG=pl.col("CHROM").replace_strict(contigs)).sort(
        rank, "POS", "REF", "ALT", "ID", maintain_order=True
    )
