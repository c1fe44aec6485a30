"""Haplotypes of one locus: drawn from the coalescent, and passed on with recombination."""

import math

import numpy as np

RECOMBINATION_RATE = 1e-8  # per base and generation

# A European-like history, in diploid individuals and generations before the present.
PRESENT_SIZE = 100_000
GROWTH_BEGAN, SIZE_BEFORE_GROWTH = 350, 7_700
SPLIT, BOTTLENECK_SIZE = 1_900, 2_500  # drift since the split gives an Fst of about 0.1
BOTTLENECK_BEGAN, ANCESTRAL_SIZE = 2_300, 12_500


def coalescent_haplotypes(
    individuals: np.ndarray, length: int, sites: int, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Positions, and int8 derived alleles (positions, haplotypes), at about `sites` sites in `length` bases.

    `individuals` gives each population's count. Individual i, counted through them, owns columns 2i and 2i + 1.
    """
    import msprime

    history = msprime.Demography()
    names = [f"population{number}" for number in range(len(individuals))]
    growth = math.log(PRESENT_SIZE / SIZE_BEFORE_GROWTH) / GROWTH_BEGAN
    for name in names:
        history.add_population(name=name, initial_size=PRESENT_SIZE, growth_rate=growth)
    history.add_population(name="ancestors", initial_size=BOTTLENECK_SIZE)
    for name in names:
        history.add_population_parameters_change(
            GROWTH_BEGAN, population=name, initial_size=SIZE_BEFORE_GROWTH, growth_rate=0
        )
    history.add_population_split(SPLIT, derived=names, ancestral="ancestors")
    history.add_population_parameters_change(BOTTLENECK_BEGAN, population="ancestors", initial_size=ANCESTRAL_SIZE)

    ancestry_seed, mutation_seed = rng.integers(1, 2**32, size=2)
    trees = msprime.sim_ancestry(
        dict(zip(names, individuals.tolist())),
        demography=history,
        sequence_length=length,
        recombination_rate=RECOMBINATION_RATE,
        random_seed=ancestry_seed,
    )
    # Scaling the mutation rate to the branches is the same as typing a random subset of the sites, and cheaper.
    rate = sites / trees.segregating_sites(mode="branch", span_normalise=False)
    trees = msprime.sim_mutations(trees, rate, model=msprime.BinaryMutationModel(), random_seed=mutation_seed)
    alleles = np.empty((trees.num_sites, trees.num_samples), np.int8)
    for row, variant in zip(alleles, trees.variants(copy=False)):
        row[:] = variant.genotypes
    return trees.sites_position.astype(np.int64), alleles


def recombine(
    source: np.ndarray, positions: np.ndarray, first: np.ndarray, choices: int, rate: float, rng: np.random.Generator
) -> np.ndarray:
    """New haplotypes (positions, len(first)), each a chain of segments of `source` (positions, haplotypes).

    Haplotype h takes each segment from any of the `choices` columns that start at `first[h]`. Segments end at `rate`
    per base.
    """
    breaks = rng.poisson(rate * len(first) * np.diff(positions, prepend=positions[:1]))
    broken = rng.integers(len(first), size=breaks.sum())
    successors = first[broken] + rng.integers(choices, size=len(broken))
    columns = first + rng.integers(choices, size=len(first))
    haplotypes = np.empty((len(positions), len(first)), np.int8)
    for site, end in enumerate(breaks.cumsum()):
        here = slice(end - breaks[site], end)
        columns[broken[here]] = successors[here]
        source[site].take(columns, out=haplotypes[site], mode="clip")  # the default mode buffers its output
    return haplotypes


def gametes(haplotypes: np.ndarray, positions: np.ndarray, parents: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """One meiosis for each entry of `parents`."""
    # Half of the breaks return to the strand that they left, so they come at twice the rate of crossovers.
    return recombine(haplotypes, positions, 2 * parents, 2, 2 * RECOMBINATION_RATE, rng)
