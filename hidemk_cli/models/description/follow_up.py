"""What follows from a selection: the leads' joint effects, their interactions, and the associations that they leave."""

import numpy as np
from scipy.special import ndtri

from hidemk_cli.arrays import chance_threshold
from hidemk_cli.models.baselines.marginal import marginal_tests
from hidemk_cli.models.columns import Columns
from hidemk_cli.models.description.association import association
from hidemk_cli.models.description.regression import regress
from hidemk_cli.models.fit import Claims, Description, FollowUp
from hidemk_cli.models.posterior.pairs import pair_scores
from hidemk_cli.models.response import Response
from hidemk_cli.models.tables import GENOME_WIDE_P
from hidemk_cli.runtime import log

GENOME_WIDE_Z = -ndtri(GENOME_WIDE_P / 2)
LINKED_R2, COLLINEAR_R2 = 0.1, 0.9
PAIR_ERROR, MOST_PAIRED = 0.05, 5000  # the chance of any false pair; the strongest leads, whose pairs are tested
REACH = 1000  # variants on either side of a lead, whose LD with it is kept
_VALUES_AT_ONCE = 1 << 25


def follow_up(originals: Columns, response: Response, description: Description, claims: Claims) -> FollowUp:
    leads, described = claims.leads, response.with_tails()
    joint, genetic = joint_effects(originals, described, leads)
    if response.binary:  # of the liability, whose noise has a known variance
        total = response.given(genetic).null.predictor[response.used].var() + response.latent_variance
    else:
        total = (response.values - described.offset)[response.used].var()
    variances = [originals.knockoffs.alt_counts(leads[[at]])[0, response.used].var() for at in range(len(leads))]
    strongest = leads[np.argsort(-np.abs(np.nan_to_num(joint[2])), kind="stable")]
    pairs, pair_effects = _pairs(originals, described.given(genetic), strongest, description, claims)
    if len(claims.signals) > len(leads):
        genetic = joint_effects(originals, described, claims.signals)[1]
    given = response.given(genetic)
    left = (
        association(originals, given, marginal_tests(originals, given, ~np.isnan(description.z))).z
        if len(leads)
        else description.z
    )
    return FollowUp(
        leads,
        np.vstack([joint, (joint[0] / response.unit) ** 2 * variances / total]),
        pairs,
        pair_effects,
        *_unresolved(originals, np.nan_to_num(description.z), np.nan_to_num(left), claims),
        _linkage(originals, leads),
    )


def joint_effects(originals: Columns, response: Response, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """(3, rows) estimates, and the summed effect. Past what fits in memory, sets of chromosomes are fitted in turn."""
    found, chromosomes = np.empty((3, len(rows))), originals.chromosomes[rows]
    firsts = np.searchsorted(chromosomes, chromosomes) * len(response.used) // _VALUES_AT_ONCE
    parts = [np.flatnonzero(firsts == each) for each in np.unique(firsts)]
    genetics = np.zeros((len(parts), len(response.used)))
    for _ in range(10):
        before = genetics.sum(axis=0)
        for genetic, part in zip(genetics, parts):
            given = response.given(genetics.sum(axis=0) - genetic)
            found[:, part], genetic[:] = regress(
                given, originals.knockoffs.alt_counts(rows[part]), len(rows) - len(part)
            )
        if len(parts) < 2 or np.square(genetics.sum(axis=0) - before).sum() < 1e-3 * len(rows):
            break
    return found, genetics.sum(axis=0)


def _pairs(
    originals: Columns, given: Response, leads: np.ndarray, description: Description, claims: Claims
) -> tuple[np.ndarray, np.ndarray]:
    """Rows (pairs, 2) and estimates (3, pairs), the strongest first. `given` has the leads' own effects."""
    if len(leads) > MOST_PAIRED:
        log.info("trait %s: pairs are tested among the strongest %d of %d leads", given.name, MOST_PAIRED, len(leads))
    assert description.pairs is not None
    tried = [pair for pair in description.pairs if claims.members[pair].any()]
    fitted, leads = len(leads), np.sort(leads[:MOST_PAIRED])
    threshold = chance_threshold(PAIR_ERROR, max(1, len(leads) * (len(leads) - 1) // 2 + len(tried)))
    if len(leads) > 1:
        rows, null = originals.read(leads, np.zeros(len(leads), int)), given.null
        z = pair_scores(rows, null.residual / given.noise(null), null.weights, originals.device)
        # The product of two linked variants marks haplotypes, and so any additive variant that was not typed.
        tried += [
            pair
            for pair in leads[np.argwhere(z > threshold - 0.5)]
            if originals.knockoffs.correlations(pair[:1], pair[1:]).item() ** 2 < LINKED_R2
        ]
    found = np.empty((3, len(tried)))
    for estimates, pair in zip(found.T, tried):
        values = originals.knockoffs.alt_counts(pair)
        values = np.vstack([values, (values - values[:, given.used].mean(axis=1, keepdims=True)).prod(axis=0)])
        estimates[:] = np.array(regress(given, values, fitted - int(np.isin(pair, leads).sum()))[0])[:, 2]
    pairs, order = np.array(tried, np.int64).reshape(-1, 2), np.argsort(-np.abs(found[2]), kind="stable")
    order = order[np.abs(found[2, order]) > threshold]
    order = order[np.sort(np.unique(np.sort(claims.groups[pairs[order]]), axis=0, return_index=True)[1])]
    return pairs[order], found[:, order]


def _unresolved(
    originals: Columns, alone: np.ndarray, left: np.ndarray, claims: Claims
) -> tuple[np.ndarray, np.ndarray]:
    """Each locus's lead, first and last rows (loci, 3), and its lead's z given the discoveries, by stepwise selection.

    A variant counts if it is significant given the leads and the loci before it. It counts too if it is significant
    alone, and those on its chromosome are neither linked to it nor explain half of its z.
    """
    loci, scores = list[list[int]](), []
    hopeful = (np.abs(alone) > GENOME_WIDE_Z) | (np.abs(left) > GENOME_WIDE_Z * np.sqrt(1 - COLLINEAR_R2) * 2)
    for chromosome in np.unique(originals.chromosomes[hopeful & ~claims.members]):
        here = originals.chromosomes == chromosome
        signals = claims.signals[here[claims.signals]]
        rows = np.union1d(np.flatnonzero(hopeful & here & ~claims.members), signals)
        factors, linked = np.empty((0, len(rows))), np.zeros(len(rows), bool)
        own, rest, waiting = alone[rows], left[rows], np.searchsorted(rows, signals).tolist()
        strength = np.zeros(len(rows))
        while True:
            free = 1 - np.square(factors).sum(axis=0)
            z = rest / np.sqrt(free.clip(1 - COLLINEAR_R2)) * (free > 1 - COLLINEAR_R2)
            unexplained = np.abs(alone[rows]) * (~linked & (own * alone[rows] > alone[rows] ** 2 / 2))
            before, strength = strength, np.maximum(np.abs(z), unexplained) * (not waiting)
            if len(taken := rows[(before > GENOME_WIDE_Z) & (strength <= GENOME_WIDE_Z) & linked]):
                loci[-1][1:] = min(taken[0], loci[-1][0]), max(taken[-1], loci[-1][0])
            if waiting:
                place = waiting.pop()
            elif strength[place := int(strength.argmax())] > GENOME_WIDE_Z:
                loci.append([rows[place]] * 3)
                scores.append(z[place])
            else:
                break
            r = originals.knockoffs.correlations(rows[[place]], rows)[0]
            linked |= r**2 > LINKED_R2
            linked[place] = True
            if free[place] > 1 - COLLINEAR_R2:
                factor = (r - factors[:, place] @ factors) / np.sqrt(free[place])
                own, rest = (each - factor * each[place] / np.sqrt(free[place]) for each in (own, rest))
                factors = np.vstack([factors, factor])
    order = np.argsort([locus[0] for locus in loci], kind="stable")
    return np.array(loci, np.int64).reshape(-1, 3)[order], np.array(scores)[order]


def _linkage(originals: Columns, leads: np.ndarray) -> np.ndarray:
    squares = np.zeros(len(originals), np.float32)
    for near in np.split(leads, np.flatnonzero(np.diff(leads // REACH)) + 1) if len(leads) else ():
        rows = np.arange(max(0, near[0] - REACH), min(len(originals), near[-1] + REACH + 1))
        found = originals.knockoffs.correlations(near, rows) ** 2
        found *= originals.chromosomes[near, None] == originals.chromosomes[rows]
        squares[rows] = np.maximum(squares[rows], found.max(axis=0))
    return squares
