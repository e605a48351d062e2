"""From a seed to a valid kernel and its launches."""

import re

from tests.fuzz.cases import Case
from tests.fuzz.expressions import FORMS, HELPERS, ROW_FORMS, tile
from tests.fuzz.program import Program
from tests.fuzz.statements import NESTED, SIMPLE, define, statement, statements
from tests.fuzz.typical import LONG, ROWS, STYLES

DISTINCT_FORMS = list(dict.fromkeys(FORMS))
_DISTINCT_STATEMENTS = list(dict.fromkeys(SIMPLE + NESTED))
_LAUNCHES = 3
_TURNED_EVERY = 3
_LONG_EVERY = 101
# These kernels have one feature each, and so cost far less.
_FIRST_SHORT_SEED = 1_000_000
_BLOCK = [
    "r, c = tg.block_idx(0), tg.block_idx(1) + tg.block_num(1) * tg.block_idx(2)",
    "b = r + tg.block_num(0) * c",
]


def generate(seed, edits=None):
    """The case, and the program that wrote it. Consecutive seeds take turns at every form and style."""
    p = Program(seed, edits)
    style, featured = STYLES[seed % len(STYLES)], DISTINCT_FORMS[seed % len(DISTINCT_FORMS)]
    is_short = seed >= _FIRST_SHORT_SEED
    style = LONG if seed % _LONG_EVERY == _LONG_EVERY - 1 and not is_short else style
    p.shape, p.grid_rank = tuple(p.pick(*extents) for extents in style.extents), p.pick(*style.grid_ranks)
    p.favourites = [featured, *p.random.sample(FORMS, 3), *p.random.sample(ROW_FORMS, 2 * (style is ROWS))]
    small_cache = p.chance(0.25)

    # A typical kernel must often be alone, since anything beside it may change how it is compiled.
    is_alone = bool(style.statements) and (is_short or p.chance(0.4))
    for _ in range(0 if is_alone else 1 if is_short else p.pick(1, 2)):
        statement(p, 1, define)
    if style.statements:
        statement(p, 1, p.pick(*style.statements))
    if is_short and not is_alone:
        if p.chance(0.4):
            statement(p, 1, _DISTINCT_STATEMENTS[seed % len(_DISTINCT_STATEMENTS)])
            statement(p, 1, lambda p, depth: p.variables and p.output(p.member(p.variables)))
        else:
            statement(p, 1, lambda p, depth: p.output(tile(p, None, p.shape, 2, featured)))
    elif not is_alone:
        statements(p, p.pick(1, 1, 2), 2)
        statements(p, style.length, 0)
        statement(p, 2, _DISTINCT_STATEMENTS[seed % len(_DISTINCT_STATEMENTS)])
        statement(p, 1, lambda p, depth: p.output(tile(p, None, p.shape, 2, featured)))
        for _ in range(2):
            statement(p, 1, lambda p, depth: p.variables and p.output(p.member(p.variables)))

    body = "\n".join([*(f"    {line}" for line in _BLOCK), *p.lines])
    used = set(re.findall(r"\w+", body))
    p.aliases = {name: original for name, original in p.aliases.items() if name in used}
    p.parameters = {name: each for name, each in p.parameters.items() if name in {*used, *p.aliases.values()}}
    launches = [p.launch(seed * _LAUNCHES + number, style.most_blocks) for number in range(_LAUNCHES)]
    functions = [text for name, text in HELPERS.items() if name in used]
    functions.append(f"def kernel({', '.join(launches[0].arguments)}):\n{body}\n")
    source = "\n".join(f"@tg.jit\n{text}" for text in functions)
    return Case(source, launches, small_cache, seed % _TURNED_EVERY == 0), p
