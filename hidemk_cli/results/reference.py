"""Settling which allele is REF from a reference genome."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import polars as pl

from hidemk_cli.errors import InputError
from hidemk_cli.inputs.chromosomes import ANY_SPECIES, spellings
from hidemk_cli.results.cells import MISSING_ALLELES, known, tidy
from hidemk_cli.runtime import log


def settle_reference(table: pl.DataFrame, fasta: Path) -> pl.DataFrame:
    """The table with REF and ALT swapped where only ALT matches the FASTA. Rows with no REF are left alone."""
    ref, alt = (known(name, MISSING_ALLELES).str.to_uppercase() for name in ("REF", "ALT"))
    sites = table.select("CHROM", "POS", ref, alt, LENGTH=pl.max_horizontal(ref.str.len_bytes(), alt.str.len_bytes()))
    sites = sites.with_columns(pl.Series("BASES", _fetch(sites, fasta), pl.String).str.to_uppercase())
    is_ref, is_alt = sites.select(pl.col("BASES").str.starts_with(pl.col(name)).alias(name) for name in ("REF", "ALT"))
    is_alt = is_alt.fill_null(False)
    wrong = sites.filter(~is_ref & ~is_alt)
    if wrong.height:
        chromosome, position, one, other, _, bases = wrong.row(0)
        raise InputError(
            f"{fasta}: has {bases[:20] or 'no base'} at {chromosome}:{position}, which is neither {one} nor "
            f"{other or '.'} ({wrong.height:,} of {table.height:,} variants); is it another build or strand?"
        )
    swap, settled = (is_alt & ~is_ref).fill_null(False), (is_ref ^ is_alt).fill_null(False)
    log.info("%s: swapped REF and ALT of %s of %s variants", fasta, f"{swap.sum():,}", f"{table.height:,}")
    changes = {"REF": table["ALT"], "ALT": table["REF"]}
    if "ALT_FREQ" in table.columns:
        flipped = tidy(1 - table["ALT_FREQ"].cast(pl.Float64, strict=False))
        changes["ALT_FREQ"] = flipped.cast(table["ALT_FREQ"].dtype).fill_null(table["ALT_FREQ"])
    table = table.with_columns(new.zip_with(swap, table[name]).alias(name) for name, new in changes.items())
    if "PROVISIONAL_REF" not in table.columns:
        return table
    # Both alleles of an insertion or deletion can match, and then the FASTA settles nothing.
    return table.with_columns(PROVISIONAL_REF=pl.when(settled).then(pl.lit("N")).otherwise("PROVISIONAL_REF"))


def contig_names(chromosomes: pl.Series, fasta: Path) -> dict[str, str]:
    with _opened(fasta) as genome:
        return dict(_match_contigs(chromosomes, genome.references, fasta))


def _fetch(sites: pl.DataFrame, fasta: Path) -> list[str | None]:
    contigs = contig_names(sites["CHROM"].unique(maintain_order=True), fasta)
    with _opened(fasta) as genome:
        return [
            genome.fetch(contigs[chromosome], position - 1, position - 1 + length) if ref and position else None
            for chromosome, position, ref, length in sites.select("CHROM", "POS", "REF", "LENGTH").iter_rows()
        ]


@contextmanager
def _opened(fasta: Path) -> Iterator[Any]:
    import pysam

    verbosity = pysam.set_verbosity(0)
    try:
        with pysam.FastaFile(str(fasta)) as genome:
            yield genome
    except (OSError, ValueError) as error:
        raise InputError(
            f"{fasta}: cannot be read ({error}); it must be plain or bgzipped FASTA, indexed or in a writable folder"
        ) from error
    finally:
        pysam.set_verbosity(verbosity)


def _match_contigs(chromosomes: pl.Series, contigs: Sequence[str], fasta: Path) -> Iterator[tuple[str, str]]:
    spelled = {form: contig for contig, form in spellings(reversed(contigs), ANY_SPECIES, chromosomes).items()}
    as_numbered, as_human = (spellings(chromosomes, chr_set, contigs) for chr_set in (ANY_SPECIES, None))
    for name in chromosomes:
        # 23 is X only where the genome has no chromosome 23.
        contig = name if name in contigs else spelled.get(as_numbered[name]) or spelled.get(as_human[name])
        if contig is None:
            raise InputError(f"{fasta}: has no chromosome {name}; its first are {', '.join(contigs[:3])}")
        yield name, contig
