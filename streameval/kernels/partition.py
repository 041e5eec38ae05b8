"""Deal rows into hash buckets. Reads are sequential, and writes go to one stream per bucket."""

import numpy as np

from streameval.kernels.compile import Array, kernel
from streameval.kernels.hashing import mix


@kernel
def choose_buckets(first: Array, second: Array, salt: int, buckets: Array, bounds: Array) -> None:
    """Hash one or two key columns (``second`` may be empty). ``bounds`` starts as zeros."""
    count = np.uint64(bounds.size - 1)
    seed = mix(np.uint64(salt + 1))
    for row in range(first.size):
        digest = mix(np.uint64(first[row]) + seed)
        if second.size:
            digest = mix(digest + np.uint64(second[row]))
        bucket = ((digest >> np.uint64(32)) * count) >> np.uint64(32)
        buckets[row] = bucket
        bounds[bucket + np.uint64(1)] += 1
    for index in range(bounds.size - 1):
        bounds[index + 1] += bounds[index]


@kernel
def deal(values: Array, buckets: Array, cursor: Array, dealt: Array) -> None:
    """Write each value at its bucket's cursor, and move that on."""
    for row in range(values.size):
        at = cursor[buckets[row]]
        dealt[np.uint64(at)] = values[row]
        cursor[buckets[row]] = at + 1


@kernel
def count_words(offsets: Array, buckets: Array, totals: Array) -> None:
    for row in range(buckets.size):
        totals[buckets[row]] += offsets[row + 1] - offsets[row]


@kernel
def deal_words(
    offsets: Array,
    words: Array,
    buckets: Array,
    row_cursor: Array,
    word_cursor: Array,
    dealt_offsets: Array,
    dealt_words: Array,
) -> None:
    for row in range(buckets.size):
        bucket = buckets[row]
        at = word_cursor[bucket]
        dealt_offsets[row_cursor[bucket]] = at
        row_cursor[bucket] += 1
        word, stop = offsets[row], offsets[row + 1]
        while word < stop:
            dealt_words[at] = words[word]
            at += 1
            word += 1
        word_cursor[bucket] = at
