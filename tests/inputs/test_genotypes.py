import gzip
import json

import numpy as np
import polars as pl
import pysam
import pytest
from numpy.testing import assert_array_equal

from hidemk_cli.errors import InputError, UsageError
from hidemk_cli.inputs import genotypes as genotypes_module
from hidemk_cli.inputs import text as text_module
from hidemk_cli.inputs import vcf as vcf_module
from hidemk_cli.inputs.genotypes import DOSAGE_SCALE, MISSING, open_genotypes
from hidemk_cli.inputs.traits import read_traits
from scripts import crosscheck

M = MISSING
HEADER = (
    "##fileformat=VCFv4.2\n##contig=<ID=1>\n##contig=<ID=2>\n##contig=<ID=X>\n"
    '##FORMAT=<ID=GT,Number=1,Type=String,Description="GT">\n##FORMAT=<ID=DS,Number=A,Type=Float,Description="DS">\n'
)
SITES = [("1", 10, "v1", "A", "C"), ("1", 20, "1:20:G:T", "G", "T"), ("2", 5, "v3", "T", "TA")]
CALLS = [[0, 1, 2, M, 0], [2, 2, 1, 0, 0], [M, 0, 0, 1, 2]]
RECORDS = [
    "1 10 v1 A C GT 0/0 0/1 1/1 ./. 0|0",
    "1 20 . G T GT 1|1 1/1 1|0 0/0 0/0",
    "2 5 v3 T TA GT . 0/0 0/0 0|1 1/1",
]
# Two bits a call, the first sample lowest: 00 is two of column 5's allele, 10 one, 11 none and 01 missing.
BED = bytes([0x6C, 0x1B, 0x01, 0b01_00_10_11, 0b11, 0b11_10_00_00, 0b11, 0b10_11_11_01, 0b00])
BIM = "1\tv1\t0\t10\tC\tA\n1\t.\t0\t20\tT\tG\n2\tv3\t0\t5\tTA\tT\n"
FAM = "f a 0 0 1 1\nf b 0 0 2 2\ng c 0 0 NA 0\ng d 0 0 0 -9\nh e 0 0 2 2\n"


def vcf_text(records=RECORDS, names="a b c d e", header=HEADER):
    """Records leave out QUAL, FILTER and INFO."""
    lines = [f"#CHROM POS ID REF ALT QUAL FILTER INFO FORMAT {names}"]
    lines += ["{} {} {} {} {} . . . {}".format(*record.split(" ", 5)) for record in records]
    return header + "\n".join(lines).replace(" ", "\t") + "\n"


def read(dosages=False, **options):
    chunks = list(open_genotypes(**options).chunks(dosages))
    sites = pl.concat(chunk.variants for chunk in chunks).drop("PROVISIONAL_REF").rows()
    return sites, np.vstack([chunk.values for chunk in chunks]).tolist()


@pytest.fixture
def bfile(write):
    def bfile(bed=BED, bim=BIM, fam=FAM):
        write(bim, "set.bim")
        write(fam, "set.fam")
        return [write(bed, "set.bed").with_suffix("")]

    return bfile


@pytest.fixture
def vcf(write):
    return lambda *parts, name="set.vcf", **named: [write(vcf_text(*parts, **named), name)]


@pytest.fixture
def convert(write, tool, tmp_path):
    """Gives the options that open a VCF's text in another form."""

    def convert(text, form, *import_options):
        plain, packed = write(text, "in.vcf"), tmp_path / "out.gz"
        if form in ("bed", "pgen"):
            half_calls = ("--vcf-half-call", "haploid")
            tool("plink2", "--vcf", plain, *import_options, *half_calls, f"--make-{form}", "--out", "out")
            return {"bfile" if form == "bed" else "pfile": [tmp_path / "out"]}
        if form == "gzip":
            packed.write_bytes(gzip.compress(text.encode()))
        elif form in ("bgzip", "indexed"):
            pysam.tabix_compress(str(plain), str(packed))
            if form == "indexed":
                pysam.tabix_index(str(packed), preset="vcf")
        elif form in ("bcf", "raw bcf"):
            tool("bcftools", "view", "-Ob" if form == "bcf" else "-Ou", "-o", packed := tmp_path / "out", plain)
        return {"vcf": [plain if form == "vcf" else packed]}

    return convert


FORMS = ["vcf", "gzip", "bgzip", "indexed", "bcf", "raw bcf", "pgen", "bed"]


@pytest.mark.parametrize("form", FORMS)
def test_every_format_gives_the_same_calls(convert, write, form):
    files = convert(vcf_text(), form)
    assert read(**files) == (SITES, CALLS)
    assert read(dosages=True, **files)[1] == [[M if x == M else x * DOSAGE_SCALE for x in row] for row in CALLS]
    assert read(keep=write("e\nb\n"), **files)[1] == [[1, 0], [2, 0], [0, 2]]


@pytest.mark.parametrize("form", ["vcf", "bcf", "pgen"])
@pytest.mark.parametrize("mark", "/|")
def test_a_multi_allelic_site_gives_a_row_per_alt(convert, form, mark):
    record = "1 15 . A C,G,T GT 0/1 1/2 2/2 ./. 3/0".replace("/", mark)
    files = convert(vcf_text([RECORDS[0], record, RECORDS[1]]), form)
    sites, calls = read(**files)
    assert sites == [SITES[0], *(("1", 15, f"1:15:A:{alt}", "A", alt) for alt in "CGT"), SITES[1]]
    assert calls == [CALLS[0], [1, 1, 0, M, 0], [0, 1, 2, M, 0], [0, 0, 0, M, 1], CALLS[1]]
    assert read(dosages=True, **files)[1][2] == [0, DOSAGE_SCALE, 2 * DOSAGE_SCALE, M, 0]


@pytest.mark.parametrize("form", ["vcf", "bcf", "pgen", "bed"])
def test_haploid_and_half_calls_on_x_count_twice(convert, form):
    records = ["X 10 v1 A C GT 0 1 0/1 . 1/1", "X 20 v2 A C GT 0/. 1/. 0/1 ./. ./1"]
    assert read(**convert(vcf_text(records), form))[1] == [[0, 2, 1, M, 2]] * 2


def test_half_a_call_on_an_autosome_is_missing(vcf):
    assert read(vcf=vcf(["1 10 v A C GT 0/. 1/. ./1 0/1 1"]))[1] == [[M, M, M, 1, 2]]


@pytest.mark.parametrize("form", ["vcf", "bcf", "pgen"])
def test_dosages_are_kept_or_rounded(convert, form):
    files = convert(vcf_text(["1 10 v A C DS 0.25 7.5e-1 1.5 . 2"]), form, "dosage=DS")
    assert read(dosages=True, **files)[1] == [[8, 24, 48, M, 64]]
    assert read(**files)[1] == [[0, 1, 2, M, 2]]


def test_a_dosage_beats_a_call_which_stands_in_for_a_missing_one(vcf):
    files = vcf(["1 10 v A C GT:DS 0/0:0.75 ./.:1.25 1/1:. 0/1 ./.:."])
    assert read(vcf=files)[1] == [[1, 1, 2, 1, M]]
    assert read(vcf=files, dosages=True)[1] == [[24, 40, 64, 32, M]]


@pytest.mark.parametrize(
    "change",
    [lambda text: text.replace("\n", "\r\n"), str.rstrip, lambda text: "\ufeff" + text + "\n"],
    ids=["CRLF", "no last line end", "BOM and blank line"],
)
def test_vcf_text_as_editors_leave_it(write, change):
    assert read(vcf=[write(change(vcf_text()))]) == (SITES, CALLS)


def test_a_whole_haploid_call_needs_no_last_line_end(write):
    assert read(vcf=[write(vcf_text(["X 5 v A C GT:DS 1:1"], "a").rstrip())])[1] == [[2]]


@pytest.mark.parametrize("form", ["vcf", "bcf", "bed"])
def test_results_do_not_depend_on_block_sizes(convert, monkeypatch, form):
    monkeypatch.setattr(genotypes_module, "CHUNK_BYTES", 1)
    monkeypatch.setattr(vcf_module, "BLOCK_BYTES", 1)
    monkeypatch.setattr(text_module.byte_blocks, "__defaults__", (7,))
    assert read(**convert(vcf_text(), form)) == (SITES, CALLS)


@pytest.mark.parametrize("blank", [" ", "\t", " \t "])
def test_bim_and_fam(bfile, blank):
    files = bfile(bim=BIM.replace("\t", blank) + "\n", fam=FAM.replace(" ", blank) + "\n")
    assert read(bfile=files) == (SITES, CALLS)
    genotypes = open_genotypes(bfile=files)
    assert genotypes.samples.rows() == list(zip("ffggh", "abcde", [1, 2, 0, 0, 2]))
    assert genotypes.variant_count == 3
    (trait,) = read_traits(None, genotypes.samples, pedigree_traits=genotypes.pedigree_traits)
    assert_array_equal(trait.values, [0, 1, np.nan, np.nan, 1])


def test_only_a_bim_has_provisional_refs(bfile, convert):
    for files, provisional in [({"bfile": bfile()}, True), *((convert(vcf_text(), f), False) for f in ("vcf", "pgen"))]:
        assert next(open_genotypes(**files).chunks()).variants["PROVISIONAL_REF"].to_list() == [provisional] * 3


@pytest.mark.parametrize("form", ["vcf", "bed", "pgen"])
def test_file_sets_are_aligned_by_id(bfile, convert, messages, form):
    options = {"bfile": bfile()}
    for option, paths in convert(vcf_text(["2 9 v9 A C GT 1/1 0/0 0/1 ./. 1/1"], "e z a b c"), form).items():
        options[option] = options.get(option, []) + paths
    assert open_genotypes(**options).samples["IID"].to_list() == list("abce")
    assert read(**options)[1] == [[0, 1, 2, 0], [2, 2, 1, 0], [M, 0, 0, 2], [1, M, 2, 2]]
    assert "1 samples are absent" in messages.text


def test_identical_and_unsorted_variants_keep_their_rows(vcf):
    assert read(vcf=vcf([RECORDS[i] for i in (1, 2, 0, 0)])) == tuple(
        [x[i] for i in (1, 2, 0, 0)] for x in (SITES, CALLS)
    )


def test_y_and_mt_are_skipped_and_counted(vcf):
    names = ["chr1", "Y", "chrM", "26", "NC_000023.11", "scaffold_7"]
    genotypes = open_genotypes(vcf=vcf([f"{name} 5 . A C GT 0/1" for name in names], "a"))
    assert next(chunks := genotypes.chunks()).variants["CHROM"].to_list() == ["chr1", "NC_000023.11", "scaffold_7"]
    assert not list(chunks) and genotypes.counts["variants on Y or MT"] == 3


def test_other_species_need_chr_set(vcf):
    files = vcf([f"{name} 5 . A C GT 1/." for name in (23, 24, 29, 30)], "a")
    with pytest.raises(InputError, match=r"line 10: chromosome '29' .* --chr-set"):
        read(vcf=files)
    assert read(vcf=files, chr_set=29)[1] == [[M], [M], [M], [2]]


@pytest.mark.parametrize(
    ("option", "content", "rows"),
    [
        ("extract", "v3 v1\nv9\n", [0, 2]),
        ("extract", "1:20:G:T\r\n", [1]),
        ("exclude", "v1\n", [1, 2]),
        ("exclude", "", [0, 1, 2]),
        ("extract_ranges", "chr1 11 20 a\n2 5 5 b\n", [1, 2]),
    ],
)
def test_variant_filters(bfile, vcf, write, option, content, rows):
    for files in ({"bfile": bfile()}, {"vcf": vcf()}):
        assert read(**files, **{option: write(content)}) == ([SITES[i] for i in rows], [CALLS[i] for i in rows])


def test_filters_mean_what_they_mean_to_plink2(bfile, write, tool, tmp_path):
    keep, remove, ranges = write("f a\ng c\nh e\n", "keep"), write("g c\n", "remove"), write("1 5 10 a\n2 1 9 b\n")
    files = bfile()
    filters = ("--keep", keep, "--remove", remove, "--chr", "1", "--extract", "range", ranges)
    tool("plink2", "--bfile", files[0], *filters, "--make-bed", "--out", "out")
    ours = read(bfile=files, keep=keep, remove=remove, chromosomes="1", extract_ranges=ranges)
    assert ours == read(bfile=[tmp_path / "out"]) == ([SITES[0]], [[0, 0]])


def test_the_fingerprint_of_the_filters_follows_their_contents(bfile, write):
    files, ids = bfile(), write("v1\nv3\n", "ids")

    def fingerprint(**options):
        genotypes = open_genotypes(bfile=files, **options)
        assert [path.name for path in genotypes.files] == ["set.bed", "set.bim", "set.fam"]
        return json.dumps(genotypes.filters)

    ranges = write("1 5 9\n2 1 3\n", "ranges")
    assert fingerprint(extract=ids) == fingerprint(extract=write("v3 v1 v3\r\n"))
    assert fingerprint(extract_ranges=ranges) == fingerprint(extract_ranges=write("chr2,1,3\nchr1,5,9\n"))
    assert fingerprint(chromosomes="1-2") == fingerprint(chromosomes="chr2,1")
    different = [{}, {"extract": ids}, {"exclude": ids}, {"extract": write("v1\n", "one")}, {"extract": write("")}]
    different += [{"extract_ranges": ranges}, {"extract_ranges": write("1 5 9\n2 1 3 hidemk:ab\n", "chosen")}]
    different += [{"chromosomes": "1"}, {"chromosomes": "2"}, {"chr_set": 29}]
    assert len({fingerprint(**options) for options in different}) == len(different)


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"bed": b"abc" + BED[3:]}, "set.bed: expected the magic bytes 6c 1b 01, found 61 62 63"),
        ({"bed": BED[:2] + b"\0" + BED[3:]}, "sample-major"),
        ({"bed": BED[:-1]}, "set.bed: expected 9 bytes for 5 samples x 3 variants, found 8"),
        ({"bim": BIM + "2 v4 0 9 A C\n"}, "expected 11 bytes for 5 samples x 4 variants, found 9"),
        ({"bim": BIM.replace("20", "x")}, "set.bim, line 2: 'x' in column POS"),
        ({"fam": FAM.replace("f b", "f a")}, "set.fam, line 2: 'a' .* duplicate"),
    ],
)
def test_damaged_plink_files(bfile, files, message):
    with pytest.raises(InputError, match=message):
        read(bfile=bfile(**files))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (vcf_text()[:-9], "line 10: expected 14 tab-separated columns, found 12; truncated"),
        (vcf_text()[:-3], "line 10: truncated"),
        (vcf_text(["1 5 v A C GT 0/1 0/1"], "a"), "line 8: expected 10 tab-separated columns, found 11"),
        (vcf_text(["1 5 v A C GL 0,1,2"], "a"), "line 8: 'GL' in column FORMAT has neither GT nor DS"),
        (vcf_text(["1 5 v A C GT 0/2"], "a"), "line 8: '0/2' for sample 'a' names an allele past"),
        (vcf_text(["1 5 v A C GT 0/1/1"], "a"), "line 8: .* more than two alleles"),
        (vcf_text(["1 5 v A C GT A/C"], "a"), "line 8: .* is not a genotype"),
        (vcf_text(["1 5 v A C DS 2.5"], "a"), "line 8: .* from 0 to 2"),
        (vcf_text([], "a a"), "line 7: 'a' is a duplicate sample"),
        (vcf_text([]), "no variant is left"),
        (HEADER, "expected a #CHROM line"),
    ],
    ids=lambda value: value[-25:],
)
def test_damaged_vcf(write, text, message):
    with pytest.raises(InputError, match=message):
        read(vcf=[write(text)])


@pytest.mark.parametrize(("form", "cut"), [("gzip", 12), ("bgzip", 28), ("bcf", 28), ("raw bcf", 3), ("pgen", 2)])
def test_truncated_binary_files(convert, form, cut):
    files = convert(vcf_text(), form)
    path = open_genotypes(**files).files[0]
    path.write_bytes(path.read_bytes()[:-cut])
    with pytest.raises(InputError, match=r"truncated|damaged"):
        read(**files)


def test_a_pgen_dosage_for_an_eighth_sample_of_six(write):
    header = "6c1b10 01000000 06000000 44 1600000000000000 60 07"
    write("#IID\n" + "\n".join("abcdef"), "set.psam")
    write("#CHROM POS ID REF ALT\n1 5 v A C\n", "set.pvar")
    files = [write(bytes.fromhex(f"{header} bc07 06 3313 0060"), "set.pgen")]
    assert read(pfile=files)[1] == [[0, 0, 2, 2, M, 1]]
    write(bytes.fromhex(f"{header} bc07 82 3313 0060"), "set.pgen")
    with pytest.raises(InputError, match="damaged dosages for variant 'v'"):
        read(pfile=files)


def test_files_that_do_not_go_together(vcf):
    old, new = (vcf(name=f"{build}.vcf", header=f"{HEADER}##reference={build}\n") for build in ("hg19", "hg38"))
    with pytest.raises(InputError, match=r"different builds: .* is GRCh37, .* is GRCh38"):
        open_genotypes(vcf=old + new)
    with pytest.raises(UsageError, match="given 2 times"):
        open_genotypes(vcf=old + old)


def test_a_simulated_cohort_agrees_with_plink2_and_bcftools(tool, tmp_path):
    for name in ("plink2", "bcftools"):
        tool(name, "--version")
    files = crosscheck.simulated_files(tmp_path, seed=1, samples=61, variants=200)
    assert [crosscheck.check(option, path, None, None) for option, path in files] == [0] * 4
    ours, theirs = crosscheck.by_hidemk(*files[0]), crosscheck.by_plink2(*files[0])
    theirs[1][7][1][3] += 1
    assert f"sample {ours[0][3]}" in crosscheck.difference(ours, theirs)
