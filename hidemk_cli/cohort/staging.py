"""One pass over the genotype files: variant filters, genome order, and calls at two bits that can be read by row."""

from functools import cached_property

import numpy as np
import polars as pl

from hidemk_cli.artifacts import SCRATCH, Workspace
from hidemk_cli.cohort.packing import UNCALLED, call_counts, pack, pad, unpack
from hidemk_cli.cohort.store import gather
from hidemk_cli.config import KnockoffSettings
from hidemk_cli.errors import InputError
from hidemk_cli.inputs.chromosomes import canonical_names, chromosome_spans, genome_order
from hidemk_cli.inputs.genotypes import DOSAGE_SCALE, Genotypes
from hidemk_cli.limits import require_disk
from hidemk_cli.runtime import progress

PANEL_VARIANTS = 30_000
PANEL_MAF, PANEL_MISSING, PANEL_INFO = 0.01, 0.2, 0.8
_MARGIN = 256  # variants on either side of some rows that may serve as their neighbours
_TABLE = f"{SCRATCH}/variants.tsv"
_COUNTS = f"{SCRATCH}/counts.json"
_TYPES = {
    **dict.fromkeys(("POS", "PIECE", "ROW", "UNCALLED", "LOT"), pl.Int64),
    **dict.fromkeys(("PROVISIONAL_REF", "TESTED", "IN_PANEL"), pl.Boolean),
    **dict.fromkeys(("MAF", "INFO", "DOSAGE_MAF"), pl.Float64),
}


class Staged:
    """Two tables in genome order, whose CONTIG is the chromosome's canonical name.

    `variants` are those to test. `panel` is a random sample of all the common variants in the files, tested or not,
    from which sex, ancestry and relatives are read. Its members are those with the lowest LOT.
    """

    def __init__(self, workspace: Workspace, samples: int) -> None:
        self.workspace, self.samples = workspace, samples
        table = workspace.table(_TABLE, _TYPES).with_columns(HALVED=False)
        self.variants, self.panel = table.filter("TESTED").rechunk(), table.filter("IN_PANEL").rechunk()
        self.counts: dict[str, int] = workspace.json(_COUNTS)
        self.filled_from = np.full(len(self.variants), -1)  # the first row of the filled-in piece that holds each row
        self.hemizygous = np.zeros(samples, bool)  # the samples whose calls run from 0 to 1 at a HALVED variant

    def stored(self, table: pl.DataFrame, kind: str = "calls") -> np.ndarray:
        """Packed `calls` with their gaps, or int8 `dosages`, for some rows of either table."""
        pieces, places = table["PIECE"].to_numpy(), table["ROW"].to_numpy()
        found = gather(lambda piece: self.workspace.array(f"{SCRATCH}/{kind}-{piece}.npy"), pieces, places)
        if table["HALVED"].any():
            found, single = found.copy(), pad(self.hemizygous)
            for row in table["HALVED"].arg_true():
                if kind == "calls":
                    calls = unpack(found[row])
                    found[row] = pack(calls + (single & (calls == 1)))
                else:
                    found[row] += single * found[row].clip(0, (2 * DOSAGE_SCALE - found[row]).clip(0))
        return found

    def read(self, rows: np.ndarray) -> np.ndarray:
        """Packed calls of rows of `variants`, complete where they have been filled in."""
        packed, first = self.stored(self.variants[rows]), self.filled_from[rows]
        if (filled := first >= 0).any():
            packed = packed.copy()
            packed[filled] = gather(
                lambda row: self.workspace.array(f"{SCRATCH}/filled-{row}.npy"), first[filled], (rows - first)[filled]
            )
        return packed

    @cached_property
    def spans(self) -> list[range]:
        """Of the chromosomes, once no more variants will be dropped."""
        return chromosome_spans(self.variants)

    def surroundings(self, span: range, rows: range, sex: np.ndarray) -> tuple[np.ndarray, range, np.ndarray]:
        """Packed calls of some rows of a chromosome and of those beside them; where the rows lie among these; and each
        sample's stratum, which on a sex chromosome is its sex."""
        first, last = max(span.start, rows.start - _MARGIN), min(span.stop, rows.stop + _MARGIN)
        strata = sex if self.variants["SEX_LINKED"][first] else np.zeros_like(sex)
        return self.read(np.arange(first, last)), range(rows.start - first, rows.stop - first), strata


class _Lottery:
    """Keeps the variants with the lowest lots. A lot is a hash of the variant, so no order of the files matters."""

    def __init__(self) -> None:
        self._lowest, self.cut = np.empty(0, np.int64), 1 << 62

    def lots(self, variants: pl.DataFrame) -> pl.Series:
        keys = variants.select(pl.concat_str("POS", "ID", separator=":")).to_series()
        return (keys.hash(0) // 4).cast(pl.Int64)

    def may_win(self, variants: pl.DataFrame) -> pl.Series:
        return self.lots(variants) <= self.cut

    def enter(self, lots: np.ndarray) -> None:
        self._lowest = np.sort(np.append(self._lowest, lots))[:PANEL_VARIANTS]
        if len(self._lowest) == PANEL_VARIANTS:
            self.cut = int(self._lowest[-1])


def stage(
    workspace: Workspace,
    genotypes: Genotypes,
    kept: np.ndarray,
    settings: KnockoffSettings,
    chr_set: int | None,
) -> Staged:
    """`kept` marks the samples to use."""
    if not workspace.has(_TABLE):
        dropped = dict.fromkeys(("uncertain", "missing", "constant", "rare"), 0)
        dosages, lottery = settings.generator == "residual", _Lottery()
        tables: list[pl.DataFrame] = []
        seen = passed = imputed = 0
        for piece, chunk in enumerate(progress(genotypes.chunks(dosages, lottery.may_win), "reading")):
            values = chunk.values if kept.all() else chunk.values.compress(kept, axis=1)
            packed = pack(
                np.where(values < 0, values, (values + DOSAGE_SCALE // 2) // DOSAGE_SCALE) if dosages else values
            )
            counts, tested = call_counts(packed, values.shape[1]), np.full(len(packed), chunk.tested)
            seen += int(tested.sum())
            quality = chunk.quality.clip(0).round(3)  # as it is printed
            failures = _failures(counts, settings.geno, settings.mac, settings.maf)
            for reason, failing in {"uncertain": quality < settings.min_info, **failures}.items():
                dropped[reason] += int((failing & tested).sum())
                tested &= ~failing
            lots = lottery.lots(chunk.variants).to_numpy()
            in_panel = ~np.logical_or.reduce([*_failures(counts, PANEL_MISSING, 1, PANEL_MAF).values()])
            in_panel &= quality >= min(PANEL_INFO, settings.min_info)
            lottery.enter(lots[in_panel])
            in_panel &= lots <= lottery.cut
            passed, imputed = passed + int(tested.sum()), imputed + int((tested & (quality < 1)).sum())
            # The files may be ordered by frequency or quality, so count a twentieth of what those so far foretell.
            foretold = max(passed, passed / max(seen, 1) * (genotypes.variant_count or 0) / 20)
            rows = foretold * (settings.copies * settings.draw_count(int(kept.sum()), int(foretold)) + 1)
            require_disk(rows * packed[0].nbytes * (4 if dosages else 1), workspace.path)
            wanted = tested | in_panel
            workspace.save_array(f"{SCRATCH}/calls-{piece}.npy", packed[wanted])
            if dosages:
                workspace.save_array(f"{SCRATCH}/dosages-{piece}.npy", pad(values[wanted]))
            maf = _minor_alleles(counts) / np.maximum(2 * counts[:, :UNCALLED].sum(axis=1), 1)
            columns = {"TESTED": tested, "IN_PANEL": in_panel, "LOT": lots, "MAF": maf, "UNCALLED": counts[:, UNCALLED]}
            table = chunk.variants.with_columns(pl.DataFrame(columns), INFO=quality, DOSAGE_MAF=chunk.dosage_maf)
            tables.append(table.filter(wanted).with_columns(PIECE=piece, ROW=pl.int_range(pl.len())))
        tally = {
            **genotypes.counts,
            "variants dropped by --min-info": dropped["uncertain"],
            "variants dropped by --geno": dropped["missing"],
            "variants dropped as monomorphic": dropped["constant"],
            "variants dropped by --mac or --maf": dropped["rare"],
            "variants with uncertain dosages" + ", rounded to calls" * (not dosages): imputed,
        }
        if not passed:
            reasons = ", ".join(f"{count} {reason}" for reason, count in tally.items() if count)
            raise InputError(f"{genotypes.files[0]}: no variant is left ({reasons})")
        workspace.save_json(_COUNTS, tally)
        table = pl.concat(tables).with_columns(pl.col("IN_PANEL") & (pl.col("LOT") <= lottery.cut))
        rank = pl.col("CHROM").replace_strict(genome_order(genotypes.contigs, chr_set))
        table = table.with_columns(CONTIG=canonical_names(table["CHROM"], chr_set, genotypes.contigs))
        workspace.save_table(_TABLE, table.sort(rank, "POS", "REF", "ALT", "ID", maintain_order=True))
    return Staged(workspace, int(kept.sum()))


def _minor_alleles(counts: np.ndarray) -> np.ndarray:
    return counts[:, 1] + 2 * np.minimum(counts[:, 0], counts[:, 2])


def _failures(counts: np.ndarray, missing: float, mac: int, maf: float) -> dict[str, np.ndarray]:
    called, minor = counts[:, :UNCALLED].sum(axis=1), _minor_alleles(counts)
    return {
        "missing": counts[:, UNCALLED] > missing * counts.sum(axis=1) + 1e-9,
        "constant": counts[:, :UNCALLED].max(axis=1) == called,
        "rare": (minor < mac) | (minor < maf * 2 * called - 1e-9),
    }
