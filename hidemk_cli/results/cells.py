"""The values in a result table, whether they are typed or were read back as text."""

import polars as pl

MISSING = ["", ".", "NA", "NaN", "nan"]
MISSING_ALLELES = ["", ".", "0"]
SIGNIFICANT_DIGITS = 7


def tidy(values: pl.Series) -> pl.Series:
    """Floats rounded so that they print short; NaN becomes null."""
    values = values.cast(pl.Float64).fill_nan(None)
    # Polars rounds by way of a power of ten, which is exact only in this range.
    extreme = ((values != 0) & ~values.abs().is_between(1e-15, 1e21)).arg_true()
    exact = pl.Series([float(f"{value:.{SIGNIFICANT_DIGITS}g}") for value in values.gather(extreme)], dtype=pl.Float64)
    return values.round_sig_figs(SIGNIFICANT_DIGITS).scatter(extreme, exact)


def known(name: str, missing: list[str] = MISSING) -> pl.Expr:
    """A column as text, null where it is missing."""
    text = pl.col(name).cast(pl.String)
    return pl.when(~text.is_in(missing)).then(text)


def word(text: pl.Expr) -> pl.Expr:
    """Text for a format whose fields end at any blank and that has no escapes."""
    return text.str.replace_all(r"[\s\x00-\x1f]", "_")


def provisional(table: pl.DataFrame) -> pl.Series:
    """The rows whose REF may not be the reference genome's allele."""
    return table.get_column("PROVISIONAL_REF", default=pl.repeat("N", table.height, eager=True)).eq_missing("Y")
