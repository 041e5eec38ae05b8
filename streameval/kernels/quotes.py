"""Follow the quotes of delimited text, as a CSV parser would."""

from streameval.kernels.compile import Array, kernel

_QUOTE, _BACKSLASH, _LF, _CR, _SPACE = b'"\\\n\r '
CELL_START, UNQUOTED, QUOTED, CLOSED = range(4)
# A tally holds the state, whether the open cell has a line break, and these counts: text after a
# closing quote; the same in a cell with a line break; quotes in unquoted cells; cells with a line
# break; and escaped quotes.
STATE, SPANS, STRAYS, BROKEN, INNER, MULTILINE, ESCAPES, TALLY_SIZE = range(8)


@kernel
def follow_quotes(data: Array, delimiter: int, backslash: bool, tally: Array) -> None:
    """With ``backslash``, each escaped quote is rewritten in place as a doubled one."""
    state, at = tally[STATE], 0
    while at < data.size:
        byte = data[at]
        ends_line = byte in (_LF, _CR)
        if state == QUOTED:
            if byte == _QUOTE:
                state = CLOSED
            elif ends_line:
                tally[MULTILINE] += 1 - tally[SPANS]
                tally[SPANS] = 1
            elif backslash and byte == _BACKSLASH and at + 1 < data.size:
                if data[at + 1] == _QUOTE:
                    data[at] = _QUOTE
                    tally[ESCAPES] += 1
                if data[at + 1] in (_QUOTE, _BACKSLASH):
                    at += 1
        elif ends_line or byte == delimiter:
            state = CELL_START
        elif state == CELL_START:
            state = QUOTED if byte == _QUOTE else UNQUOTED
            tally[SPANS] = 0
        elif state == UNQUOTED:
            tally[INNER] += byte == _QUOTE
        elif byte == _QUOTE:
            state = QUOTED
            tally[STRAYS] += backslash  # A writer that escapes its quotes does not double them.
        else:
            state = UNQUOTED
            tally[STRAYS] += byte != _SPACE
            tally[BROKEN] += tally[SPANS] * (byte != _SPACE)
        at += 1
    tally[STATE] = state
