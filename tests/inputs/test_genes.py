import gzip

import pytest

from hidemk_cli.errors import InputError
from hidemk_cli.inputs.builds import stated_build
from hidemk_cli.inputs.genes import read_genes


def features(*lines):
    """Each line is: chromosome, type, start, end, attributes."""
    return "".join("{}\tx\t{}\t{}\t{}\t.\t+\t.\t{}\n".format(*line.split(" ", 4)) for line in lines)


GENES = [("1", 100, 900, "A"), ("X", 50, 70, "B")]
FORMS = {
    "gencode.gtf": "##description: (GRCh38)\n"
    + features(
        'chr1 gene 100 900 gene_id "G1.2"; gene_type "x"; gene_name "A";',
        'chr1 transcript 150 800 gene_id "G1.2"; transcript_id "T1"; gene_name "A";',
        'chrX gene 50 70 gene_id "G2.1"; gene_name "B";',
    ),
    "ensembl.gtf": features('X gene 50 70 gene_id "B";', '1 gene 100 900 gene_id "G1"; gene_name "A";'),
    "refseq.gtf": features(
        'NC_000001.11 gene 100 900 gene_id "A_1"; transcript_id ""; gene "A";',
        'NC_000023.11 gene 50 70 gene_id "B"; transcript_id ""; gene "B";',
    ),
    "ucsc.gtf": features(
        'chr1 transcript 100 500 gene_id "A"; transcript_id "T1"; gene_name "A";',
        'chr1 exon 100 200 gene_id "A"; transcript_id "T1"; gene_name "A";',
        'chr1 transcript 300 900 gene_id "A"; transcript_id "T2"; gene_name "A";',
        'chrX transcript 50 70 gene_id "B"; transcript_id "T3"; gene_name "B";',
    ),
    "exons.gtf": features(
        'chr1 exon 100 200 gene_id "A"; transcript_id "T1";',
        'chr1 exon 800 900 gene_id "A"; transcript_id "T1";',
        'chrX exon 50 70 gene_id "B"; transcript_id "T3";',
    ),
    "ensembl.gff3": "##gff-version 3\n"
    + features(
        "1 chromosome 1 5000 ID=chromosome:1",
        "1 gene 100 900 ID=gene:G1;Name=%41",
        "1 mRNA 100 800 ID=transcript:T1;Parent=gene:G1;Name=A-201",
        "X ncRNA_gene 50 70 ID=gene:B",
    )
    + "##FASTA\n>1\nACGT\n",
    "four.bed": "1\t99\t900\tA\nX\t49\t70\tB\n",
    "browser.txt": "track name=genes\nchr1\t99\t900\tA\t0\t+\nchrX\t49\t70\tB\t0\t-\n",
    "glist-hg38": "23 50 70 B\n1 100 900 A\n",
    "list.txt": "1 100 900 A\nX 50 70 B\n",
    "list.csv": "GENE,CHR,START,END\r\nA,1,100,900\r\nB,X,50,70\r\n",
}


@pytest.mark.parametrize("name", FORMS)
def test_every_format_gives_the_same_genes(write, name):
    assert read_genes(write(FORMS[name], name)).table.rows() == GENES
    assert read_genes(write(gzip.compress(FORMS[name].encode()), name + ".gz")).table.rows() == GENES


@pytest.mark.parametrize(
    "text",
    [
        "1 10 20 A\n1 500 600 A\n2 10 20 A\n",
        features(
            '1 transcript 10 20 gene_id "A"; transcript_id "T"; gene_name "A";',
            '1 transcript 500 600 gene_id "A"; transcript_id "T_2"; gene_name "A";',
            '2 transcript 10 20 gene_id "A"; transcript_id "T_3"; gene_name "A";',
        ),
    ],
)
def test_a_symbol_at_several_loci_is_several_genes(write, text):
    assert read_genes(write(text)).table.rows() == [("1", 10, 20, "A"), ("1", 500, 600, "A"), ("2", 10, 20, "A")]


def test_an_interval_without_a_name_is_named_by_its_place(write):
    assert read_genes(write("chr1\t9\t20\n", "a.bed")).table.rows() == [("1", 10, 20, "1:10-20")]


@pytest.mark.parametrize("name", ["gencode.gtf", "refseq.gtf"])
def test_genes_must_fit_the_variants(write, name):
    genes = read_genes(write(FORMS[name], name))
    genes.check_matches(["01", "7"], "GRCh38", "cohort")
    genes.check_matches([], None, "cohort")
    with pytest.raises(InputError, match="is on GRCh38, but cohort is on GRCh37"):
        genes.check_matches(["1"], "GRCh37", "cohort")
    with pytest.raises(InputError, match="no chromosome in common with cohort: it has 1, X, the variants 7"):
        genes.check_matches(["7"], None, "cohort")


@pytest.mark.parametrize(
    ("header", "build"),
    [
        (["##reference=file:///ref/hs37d5.fa"], "GRCh37"),
        (["##description: GRCh38, mapped to GRCh37 with backmap"], "GRCh37"),
        (["##command=liftover hg19", "##contig=<ID=1,assembly=hg38>"], "GRCh38"),
        (["##reference=hg19", "##contig=<ID=1,assembly=hg38>"], None),
    ],
)
def test_stated_build(header, build):
    assert stated_build(header) == build


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("# nothing\n", "no genes"),
        (FORMS["ensembl.gtf"] + "1\tx\tgene\t5\n", "line 3: expected 9 tab-separated columns, found 4"),
        (features('1 gene 9 5 gene_id "A";'), "line 1: '5' in column END is before the start"),
        (features("1 gene 5 9 ."), "line 1: expected gene_id"),
    ],
)
def test_refusals(write, text, message):
    with pytest.raises(InputError, match=message):
        read_genes(write(text))
