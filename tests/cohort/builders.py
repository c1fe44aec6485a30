"""Small cohorts of unlinked markers, in which the truth is plain."""

import numpy as np

from hidemk_cli import api
from hidemk_cli.knockoffs.store import open_knockoffs
from tests.support import write_calls

MARKERS, PER_CHROMOSOME = 480, 60
CHROMOSOMES = [str(1 + row // PER_CHROMOSOME) for row in range(MARKERS)]
ON_LAST = np.arange(MARKERS) >= MARKERS - PER_CHROMOSOME


def frequencies(rng):
    return rng.uniform(0.15, 0.6, (MARKERS, 1))


def populations(rng, labels, drift=0.1):
    own = (frequencies(rng) + rng.normal(0, drift, (MARKERS, labels.max() + 1))).clip(0.03, 0.97)
    return rng.binomial(2, own[:, labels])


def sibships(rng, count, size):
    """Calls, and each sample's sibship."""
    family = np.arange(count * size) // size
    parents = (rng.random((2, 2, MARKERS, count)) < frequencies(rng))[..., family]
    return np.where(rng.random(parents[0].shape) < 0.5, *parents).sum(axis=0), family


def sexed(rng, single, code=2):
    """The samples marked `single` have one copy of the last chromosome, which counts as `code`."""
    hemizygous = ON_LAST[:, None] & single
    return rng.binomial(2 - hemizygous, frequencies(rng)) * np.where(hemizygous, code, 1)


def last_named(name):
    return np.where(ON_LAST, name, CHROMOSOMES).tolist()


def drawn(folder, calls, options=None, **layout):
    folder.mkdir(exist_ok=True)
    prefix = write_calls(folder / "calls", calls, **{"chromosomes": CHROMOSOMES, "spacing": 700_000} | layout)
    return open_knockoffs(
        api.knockoffs(bfile=prefix, out=folder / "ko", threads=1, **{"copies": 1, "draws": 1} | (options or {}))
    )


def write_vcf(path, cells, keys, chromosomes=CHROMOSOMES):
    names = "\t".join(f"s{sample}" for sample in range(cells.shape[1]))
    lines = ["##fileformat=VCFv4.2", f"#CHROM\tPOS\tID\tREF\tALT\tQUAL\tFILTER\tINFO\tFORMAT\t{names}"]
    for row, (chromosome, values) in enumerate(zip(chromosomes, cells.astype(str))):
        lines.append("\t".join([f"{chromosome}\t{700_000 * (row + 1)}\tv{row}\tA\tG\t.\t.\t.\t{keys}", *values]))
    path.write_text("\n".join(lines) + "\n")
    return path


def stored(knockoffs):
    """(copies + 1, variants, samples)."""
    return knockoffs.read(np.arange(len(knockoffs.variants)))[..., : knockoffs.sample_count].transpose(1, 0, 2)
