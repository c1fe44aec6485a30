"""The compiled parser of a VCF's sample columns."""

import numpy as np

from hidemk_cli.compiling import compiled
from hidemk_cli.inputs.calls import DOSAGE_SCALE, MISSING
from hidemk_cli.inputs.dosages import settle

OK, COLUMN_COUNT, BAD_CALL, UNKNOWN_ALLELE, POLYPLOID, BAD_DOSAGE = range(6)
NO_FIELD = -1

_TAB, _COLON, _COMMA, _DOT, _SLASH, _BAR, _ZERO, _PLUS, _MINUS, _E, _N, _A = b"\t:,./|0+-ena"
_LOWER_CASE = 0x20
# This many half calls in a record are one sex's, whatever the chromosome's name.
_HALF_CALL_SHARE, _HALF_CALLS = 0.1, 10
_DOSAGE_SLACK = 0.005  # imputation programs print sums of rounded probabilities, such as 2.001
_PROBABILITY_SLACK = 0.1  # of their sum; any further from 1, and GP is on the phred scale or empty


@compiled()
def _plain_calls(text: np.ndarray, scale: int, out: np.ndarray) -> bool:
    """Vectorised, for a row of nothing but `a/b` or `a|b` over 0, 1 and `./.`, with a tab between; False if not."""
    words = text.view(np.uint32)
    wrong = np.uint32(0)
    for sample in range(len(words)):
        word = words[sample]
        called = ((word & 0xFFFEFFFE) == 0x09302F30) | ((word & 0xFFFEFFFE) == 0x09307C30)
        missing = (word == 0x092E2F2E) | (word == 0x092E7C2E)
        wrong |= np.uint32(not (called | missing))
        out[sample] = MISSING if missing else ((word & 1) + ((word >> 16) & 1)) * scale
    return wrong == 0


@compiled(forceinline=True)
def _byte(text: np.ndarray, at: int, end: int) -> int:
    """A tab stands for the row's end, so that no loop runs past it."""
    return np.int64(text[np.uint64(at)]) if at < end else _TAB  # type: ignore[return-value]


@compiled(forceinline=True)
def _is_digit(byte: int) -> bool:
    return _ZERO <= byte <= _ZERO + 9


@compiled(forceinline=True)
def _digits(text: np.ndarray, at: int, end: int) -> tuple[float, int]:
    value = 0.0
    while _is_digit(_byte(text, at, end)):
        value = value * 10 + (_byte(text, at, end) - _ZERO)
        at += 1
    return value, at


@compiled(forceinline=True)
def _number(text: np.ndarray, start: int, end: int) -> tuple[float, int]:
    """A decimal number, NaN if it has no digits, and where it ends."""
    negative = _byte(text, start, end) == _MINUS
    start += negative | (_byte(text, start, end) == _PLUS)
    value, at = _digits(text, start, end)
    digits = at - start
    if not digits and _byte(text, at, end) | _LOWER_CASE == _N and _byte(text, at + 1, end) | _LOWER_CASE == _A:
        return np.nan, at + 2 + (_byte(text, at + 2, end) | _LOWER_CASE == _N)
    if _byte(text, at, end) == _DOT:
        at += 1
        unit = 1.0
        while _is_digit(_byte(text, at, end)):
            unit *= 0.1
            value += (_byte(text, at, end) - _ZERO) * unit
            digits += 1
            at += 1
    if digits and _byte(text, at, end) | _LOWER_CASE == _E:
        sign = _byte(text, at + 1, end)
        exponent, at = _digits(text, at + 1 + ((sign == _MINUS) | (sign == _PLUS)), end)
        value *= 10.0 ** (-exponent if sign == _MINUS else exponent)
    return (-value if negative else value) if digits else np.nan, at


@compiled(forceinline=True)
def _expected_count(text: np.ndarray, at: int, end: int, allele: int, alt_count: int) -> tuple[float, int, int]:
    """From GP: the allele's dosage, or NaN; the ploidy; and where the field ends."""
    values = low = high = 0
    total = single = double = 0.0
    while True:
        value, at = _number(text, at, end)
        total += value
        single += value * (values == allele)
        double += value * ((low == allele) + (high == allele))
        values, low, high = values + 1, low + 1 if low < high else 0, high + (low == high)
        if _byte(text, at, end) != _COMMA:
            break
        at += 1
    ploidy = 1 if values == alt_count + 1 else 2 * (low == 0 and high == alt_count + 1)
    if not (ploidy and abs(total - 1) < _PROBABILITY_SLACK):
        return np.nan, 0, at
    return (single if ploidy == 1 else double) / total, ploidy, at


@compiled()
def _any_calls(
    text: np.ndarray, at: int, row: np.ndarray, first: int, haploid_halves: bool, out: np.ndarray, haploid: np.ndarray
) -> tuple[int, int]:
    """Fill `out` with dosages, and `haploid`, from sample `first`, whose cell starts at `at`. Gives a status, with the
    sample that it is about or, if it is OK, the number of half calls."""
    _, end, allele, alt_count, call_field, dosage_field, chances_field, depth_field, _ = row
    halves, doubled = 0, False
    for sample in range(first, len(out)):
        if at > end:
            return COLUMN_COUNT, sample
        ploidy = called = count = field = implied_ploidy = 0
        dosage = implied = np.nan
        miscounted = unread = False
        while True:
            byte = _byte(text, at, end)
            if field == call_field:
                at += byte == _SLASH or byte == _BAR  # VCF 4.4 may give the first allele's phase
                while True:
                    index, after = _digits(text, at, end)
                    if after > at:
                        if index > alt_count:
                            return UNKNOWN_ALLELE, sample
                        called += 1
                        count += index == allele
                    elif _byte(text, at, end) == _DOT:
                        after += 1
                    else:
                        return BAD_CALL, sample
                    ploidy += 1
                    at, byte = after, _byte(text, after, end)
                    if byte != _SLASH and byte != _BAR:
                        break
                    at += 1
                if byte != _COLON and byte != _TAB:
                    return BAD_CALL, sample
                if ploidy > 2:
                    return POLYPLOID, sample
            elif field == dosage_field:
                values = 0
                while True:
                    value, at = _number(text, at, end)
                    values += 1
                    if values == allele:
                        dosage = value
                    byte = _byte(text, at, end)
                    if byte != _COMMA:
                        break
                    at += 1
                if byte != _COLON and byte != _TAB:
                    return BAD_DOSAGE, sample
                miscounted = values != alt_count and not (values == 1 and np.isnan(value))
            elif field == chances_field:
                numbers = _is_digit(byte) and byte != _ZERO
                implied, implied_ploidy, at = _expected_count(text, at, end, allele, alt_count)
                byte = _byte(text, at, end)
                bare = call_field == NO_FIELD and dosage_field == NO_FIELD
                if (byte != _COLON and byte != _TAB) or (bare and numbers and not implied_ploidy):
                    return BAD_DOSAGE, sample
            else:
                unread |= field == depth_field and byte == _ZERO
                while byte != _COLON and byte != _TAB:
                    unread &= field != depth_field or (byte == _ZERO) | (byte == _COMMA)
                    at += 1
                    byte = _byte(text, at, end)
            at += 1
            field += 1
            if byte == _TAB:
                break
        halves += called == 1 and ploidy == 2
        has_call = not unread and (called == 2 or (called == 1 and (ploidy == 1 or haploid_halves)))
        if miscounted and call_field == NO_FIELD:
            return BAD_DOSAGE, sample
        haploid[sample] = (called == 1 and (ploidy == 1 or haploid_halves)) or implied_ploidy == 1
        if miscounted or np.isnan(dosage) or (has_call and dosage < -_DOSAGE_SLACK):
            dosage = implied if implied_ploidy else count if has_call else np.nan
            haploid[sample] &= implied_ploidy != 2
        if dosage < -_DOSAGE_SLACK or dosage > 2 + _DOSAGE_SLACK:
            return BAD_DOSAGE, sample
        out[sample] = dosage
        doubled |= haploid[sample] and dosage > 1 + _DOSAGE_SLACK  # some programs have done so already
    for sample in range(first, len(out) * (not doubled)):
        out[sample] *= 1 + haploid[sample]
    return (OK, halves) if at > end else (COLUMN_COUNT, len(out))


@compiled()
def parse_rows(
    text: np.ndarray,
    rows: np.ndarray,
    samples: int,
    columns: np.ndarray,
    dosages: bool,
    out: np.ndarray,
    quality: np.ndarray,
) -> tuple[int, int, int]:
    """Fill `out` (rows, columns) and `quality`, and give a status with the row and the sample that it is about.

    A row of `rows` is: where its sample columns start and end in `text`, the counted allele, the number of ALTs, the
    places in FORMAT of GT, DS, GP and the read depth, and whether it is on X or Z. Empty `columns` means every sample.
    """
    scale = DOSAGE_SCALE if dosages else 1
    everyone, found, haploid = np.empty(samples, np.int8), np.empty(samples, np.float32), np.empty(samples, np.bool_)
    for index in range(len(rows)):
        row = rows[index]
        start, end, allele, _, call_field, _, _, _, on_x = row
        values = everyone if len(columns) else out[index]
        done = 0
        regular = allele == 1 and call_field == 0 and end - start == 4 * samples - 1
        if regular and _plain_calls(text[start : end - 3], scale, values):
            done = samples - 1  # the last cell has no tab
        status, sample = _any_calls(text, start + 4 * done, row, done, on_x == 1, found, haploid)
        if status == OK and not on_x and sample >= max(_HALF_CALL_SHARE * samples, _HALF_CALLS):
            status, sample = _any_calls(text, start + 4 * done, row, done, on_x == 0, found, haploid)
        if status != OK:
            return status, index, sample
        if len(columns) and not done:
            quality[index] = settle(found[columns], haploid[columns], scale, out[index])
            continue
        quality[index] = settle(found[done:], haploid[done:], scale, values[done:])
        for place in range(len(columns)):
            out[index, place] = everyone[columns[place]]
    return OK, 0, 0
