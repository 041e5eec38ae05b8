"""Turn label values into keys and words, and move packed labels about."""

import numpy as np

from streameval.kernels.compile import Array, inline, kernel
from streameval.kernels.hashing import mix
from streameval.kernels.machine import load_word

# A label's tag. From TEXT on it is stored in bits 4 to 7 of the key; bits 0 to 3 count padding.
INTEGER, UNSIGNED, TEXT, BYTES, DIGITS, FRACTION, MISSING = range(7)

_SPACE, _TAB, _QUOTE, _MINUS, _ZERO, _POINT = b' \t"-0.'


@kernel
def measure_words(tags: Array, starts: Array, stops: Array, offsets: Array) -> None:
    offsets[0] = 0
    for row in range(tags.size):
        words = 1 if tags[row] == MISSING else max(1, (stops[row] - starts[row] + 7) // 8)
        offsets[row + 1] = offsets[row] + (words if tags[row] >= TEXT else tags[row])


@kernel
def pack_words(
    tags: Array, starts: Array, stops: Array, data: Array, keys: Array, offsets: Array, words: Array
) -> None:
    """Copy each label's bytes into words, and key it by their hash. Integers keep their key."""
    for row in range(tags.size):
        tag = np.int64(tags[row])
        if tag == UNSIGNED:
            words[offsets[row]] = 0
        if tag < TEXT:
            continue
        at = starts[row]
        stop = at if tag == MISSING else stops[row]
        digest = np.uint64(stop - at)
        for index in range(offsets[row], offsets[row + 1]):
            word = np.uint64(0)
            if at + 8 <= stop:
                word = load_word(data, at)
            else:
                for byte in range(stop - at):
                    word |= np.uint64(data[at + byte]) << np.uint64(8 * byte)
            words[index] = word
            digest = mix(digest + word + np.uint64(0x9E3779B97F4A7C15))
            at += 8
        keys[row] = (np.int64(digest >> np.uint64(9)) << 8) | (tag << 4) | (at - stop)


@inline
def _trim(data: Array, start: int, stop: int) -> tuple[int, int]:
    first = start
    while start < stop and (data[start] == _SPACE or data[start] == _TAB):
        start += 1
    while start < stop and (data[stop - 1] == _SPACE or data[stop - 1] == _TAB):
        stop -= 1
    # A CSV parser leaves the quotes on a cell that has a space before them.
    if first < start < stop - 1 and data[start] == _QUOTE and data[stop - 1] == _QUOTE:
        return start + 1, stop - 1
    return start, stop


@kernel
def keep_filler(bounds: Array, data: Array, title: Array, verdicts: Array) -> None:
    """Keep bit 0 of a row's verdict if its cell is blank, and bit 1 if it spells the title."""
    for row in range(verdicts.size):
        start, stop = _trim(data, bounds[row], bounds[row + 1])
        if stop - start > 2 and data[start] == 0xEF and data[start + 1] == 0xBB:
            start += 3  # The byte-order mark of a file that was appended to another.
        same = stop - start == title.size
        step = 0
        while same and step < title.size:
            same = data[start + step] == title[step]
            step += 1
        verdicts[row] &= (start == stop) + 2 * same


@kernel
def read_untyped(
    bounds: Array, data: Array, mark: int, tags: Array, keys: Array, starts: Array, stops: Array
) -> None:
    """Sort text cells into plainly spelt integers, other text, and empty cells.

    ``mark`` is a decimal mark that is allowed beside the point, as in ``7,0``.
    """
    for row in range(tags.size):
        start, stop = _trim(data, bounds[row], bounds[row + 1])
        starts[row], stops[row] = start, stop
        if start == stop:
            tags[row] = MISSING
            continue
        negative = data[start] == _MINUS
        first = at = start + negative
        value = np.uint64(0)
        while at < stop and 0 <= np.int64(data[at]) - _ZERO <= 9:
            value = value * np.uint64(10) + np.uint64(data[at] - _ZERO)
            at += 1
        digits = at - first
        if at + 1 < stop and (data[at] == _POINT or data[at] == mark):
            at += 1
            while at < stop and data[at] == _ZERO:
                at += 1
        # Where either mark may be the decimal one, 1.000 may be a thousand.
        grouped = mark != _POINT and at - first - digits == 4
        padded = digits == 0 or (data[first] == _ZERO and (digits > 1 or negative))
        if at < stop or grouped or padded:
            tags[row] = TEXT
            continue
        keys[row] = -np.int64(value) if negative else np.int64(value)
        # Twenty digits fit 64 bits only if they start with 1 and did not wrap below 10^19.
        fits = digits < 20 or (
            digits == 20 and data[first] == _ZERO + 1 and value >= np.uint64(10) ** np.uint64(19)
        )
        if fits and (keys[row] < 0) == negative:
            tags[row] = INTEGER
        elif fits and not negative:
            tags[row] = UNSIGNED
        else:
            tags[row] = DIGITS
            stops[row] = first + digits


@kernel
def gather_offsets(offsets: Array, rows: Array, gathered: Array) -> None:
    gathered[0] = 0
    for index in range(rows.size):
        gathered[index + 1] = gathered[index] + offsets[rows[index] + 1] - offsets[rows[index]]


@kernel
def gather_words(offsets: Array, words: Array, rows: Array, gathered: Array) -> None:
    at = 0
    for row in rows:
        word, stop = offsets[row], offsets[row + 1]
        while word < stop:
            gathered[at] = words[word]
            at += 1
            word += 1


@kernel
def unpack_bytes(offsets: Array, words: Array, bounds: Array, data: Array) -> None:
    """Copy each label's bytes, without their padding, to ``data[bounds[row]:bounds[row + 1]]``."""
    padded = words.view(np.uint8)
    for row in range(bounds.size - 1):
        for byte in range(bounds[row + 1] - bounds[row]):
            data[bounds[row] + byte] = padded[8 * offsets[row] + byte]
