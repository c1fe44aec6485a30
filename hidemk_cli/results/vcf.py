"""A result table as a VCF with no samples: every further column becomes an INFO field."""

import re

import polars as pl

from hidemk_cli.inputs.calls import VARIANT_COLUMNS
from hidemk_cli.results.cells import MISSING_ALLELES, known, provisional, word

# Column: its Number, Type and Description.
FIELDS = {
    "GROUP": ("1", "String", "The group that was tested"),
    "START": ("1", "Integer", "Position of the group's first variant"),
    "END": ("1", "Integer", "Position of the group's last variant"),
    "N_VARIANTS": ("1", "Integer", "Variants in the group"),
    "KAPPA": ("1", "Integer", "The copy with the group's top score; 0 is the original"),
    "TAU": ("1", "Float", "The group's top score less the median of its other scores"),
    "W": ("1", "Float", "The original's margin over its copies, pooled over the draws"),
    "Q": ("1", "Float", "The group's q-value"),
    "E_VALUE": ("1", "Float", "The group's e-value, averaged over the draws"),
    "ALT_FREQ": ("1", "Float", "Frequency of ALT in the samples analysed"),
    "INFO": ("1", "Float", "Imputation quality: the R2 of the dosages"),
    "BETA": ("1", "Float", "Marginal effect per copy of EFFECT_ALLELE"),
    "P": ("1", "Float", "Marginal p-value"),
    "SE": ("1", "Float", "Standard error of BETA"),
    "N": ("1", "Integer", "Samples analysed"),
    "PIP": ("1", "Float", "Posterior probability that the variant is causal"),
    "SIGNAL": ("1", "Integer", "The credible set of its group that holds the variant; 1 is the strongest"),
    "JOINT_BETA": ("1", "Float", "Effect given the other lead variants"),
    "JOINT_SE": ("1", "Float", "Standard error of JOINT_BETA"),
    "JOINT_P": ("1", "Float", "P-value of JOINT_BETA"),
    "VARIANCE": ("1", "Float", "Share of the trait's variance that JOINT_BETA explains"),
    **{f"BETA_{level}": ("1", "Float", f"Effect at LEVEL_{level} of the environment") for level in (1, 2)},
    **{f"SE_{level}": ("1", "Float", f"Standard error of BETA_{level}") for level in (1, 2)},
    "GXE_P": ("1", "Float", "P-value of the difference between BETA_1 and BETA_2"),
    "WINS": ("1", "Float", "Share of the draws in which the original beat its copies"),
    "CS_SIZE": ("1", "Integer", "Variants in the credible set"),
    "CS_PIP": ("1", "Float", "The sum of their PIPs, up to 1"),
    "CS": (".", "String", "The 95% credible set, the likeliest variant first"),
    "CS_POS": (".", "Integer", "The positions of its variants"),
    "CS_GENES": (".", "String", "The genes that contain its variants, or are nearest to them"),
    "GENE": (".", "String", "The genes that contain the variant, or the genes before and after it"),
    "DISTANCE": (".", "Integer", "0 within a gene, or bases to the genes before and after"),
}
# To a VCF reader, END is where the record itself ends.
KEYS = {"START": "GROUP_START", "END": "GROUP_END"}
RESERVED_KEYS = {"PR", "END", "SVLEN"}
NUMBER_PATTERNS = {"Integer": r"-?\d+", "Float": r"[-+]?((\d+\.?\d*|\.\d+)([eE][-+]?\d+)?|inf)"}
PROVISIONAL_LINE = (
    "##INFO=<ID=PR,Number=0,Type=Flag,"
    'Description="Provisional reference allele, may not be based on real reference genome">'
)


def vcf_parts(table: pl.DataFrame) -> tuple[list[str], pl.DataFrame]:
    """The header's lines and the records."""
    table = table.with_columns(pl.col("CHROM").str.replace_all(r"""[\s\\,"'`()\[\]{}<>]|^[#*=]""", "_"))
    header = ["##fileformat=VCFv4.3", "##source=hidemk"]
    header += [f"##contig=<ID={name}>" for name in table["CHROM"].unique(maintain_order=True)]
    header.append(PROVISIONAL_LINE)
    fields: list[pl.Expr] = [pl.when(provisional(table)).then(pl.lit("PR"))]
    taken = set(RESERVED_KEYS)
    for name in table.drop(*VARIANT_COLUMNS, "PROVISIONAL_REF", strict=False).columns:
        key = KEYS.get(name) or re.sub(r"[^0-9A-Za-z_.]|^(?![A-Za-z_])", "_", name)
        while key in taken:
            key += "_"
        taken.add(key)
        values = table[name].to_frame("VALUE").select(known("VALUE")).to_series()
        number, kind, description = FIELDS.get(name, ("1", "String", f"The table's column {key}"))
        if kind != "String" and not (table[name].dtype.is_numeric() or _are_numbers(values, kind, number)):
            kind = "String"
        header.append(f'##INFO=<ID={key},Number={number},Type={kind},Description="{description}">')
        fields.append(f"{key}=" + pl.lit(_percent_encoded(values, number) if kind == "String" else values))
    header.append("#CHROM\tPOS\tID\tREF\tALT\tQUAL\tFILTER\tINFO")
    return header, table.select(
        "CHROM",
        "POS",
        word(pl.col("ID")),
        word(known("REF", MISSING_ALLELES)).fill_null("N"),
        word(known("ALT", MISSING_ALLELES)).fill_null("."),
        QUAL=pl.lit("."),
        FILTER=pl.lit("."),
        INFO=pl.concat_str(fields, separator=";", ignore_nulls=True).replace("", "."),
    )


def _are_numbers(values: pl.Series, kind: str, number: str) -> bool:
    one = rf"({NUMBER_PATTERNS[kind]}|\.)"
    return values.str.contains(f"^{one}$" if number == "1" else f"^{one}(,{one})*$").all()


def _percent_encoded(values: pl.Series, number: str) -> pl.Series:
    special = "%;= \t\r\n" + ("," if number == "1" else "")
    return values.str.replace_many({character: f"%{ord(character):02X}" for character in special})
