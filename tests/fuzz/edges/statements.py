"""Random statements on ragged tiles. What follows `#:` replaces a line when an oracle runs it."""

from tests.fuzz.edges.expressions import factors, index, irregular, made, narrowed, positions, tile

_STEPS = ["{0} + {1}", "{0} + {1}", "{1} + {0}", "{0} - {1}", "tg.maximum({0}, {1})", "tg.minimum({1}, {0})"]
_STEPS += ["{0} * {1}.clamp(-2, 2)", "tg.where({1} > 0, {0} + {1}, {0})", "tg.where({1} > 1, {0}, {1})"]
_LOGICAL_STEPS = ["{0} & ({1} > -3)", "({1} > 1) | {0}", "{0} ^ ({1} > 0)"]


def statement(p, *forms):
    with p.node("statement", 1) as node:
        if node:
            p.pick(*forms)(p)


def _value(p, shape):
    return tile(p, shape, p.pick(0, 0, 1, 1, 2))


def _shape(p):
    return p.pick(*[p.shape] * 6, p.shape[-1:], (*p.shape[:-1], 1), ())


def _condition(p):
    return (
        f"{tile(p, (), 1)} > 0"
        if p.chance(0.3)
        else p.pick("n > 1", "m != 2", *(f"{k} != 1" for k in p.counters))
    )


def plain(p):
    name, shape = p.name("t"), _shape(p)
    p.line(f"{name} = {tile(p, shape, p.pick(1, 1, 2, 3))}")
    p.variables[name] = shape


def branch(p):
    name, shape = p.name("t"), _shape(p)
    for header in f"if {_condition(p)}:", "else:":
        with p.suite(header):
            p.line(f"{name} = {_value(p, shape)}")
    p.variables[name] = shape


def _loop(p, body, limit=None):
    """`limit` is a further condition that may end the loop."""
    k, kind = p.name("k"), p.pick(*["count"] * 6, "rows", "while")
    header = f"for {k} in {p.pick('range(n)', 'range(n)', 'range(2)', 'tg.static_range(2)')}:"
    if kind == "rows":
        shape = p.pick((3,), (3, *p.shape[-2:]))
        rows = tile(p, shape, p.pick(0, 0, 1))
        with p.suite(f"for {k} in {rows}:"):
            p.variables[k] = shape[1:]
            return body()
    if kind == "while":
        p.line(f"{k} = -1")
        header = f"while {k} + 1 < n{f' and {limit}' if limit else ''}:"
    elif p.chance(0.1):
        header = f"for {k} in range({tile(p, (), 1)}.to(tg.int64) % 3):"
    with p.suite(header, k):
        if kind == "while":
            p.line(f"{k} += 1")
        body()


def _let(p, text):
    name = p.name("u")
    p.line(f"{name} = {text}")
    return name


def _step(p, total, template, *operands):
    names = [total, *(_let(p, operand) for operand in operands)]
    text, arguments = template.format(*names), ", ".join(names)
    p.line(f"{total} = {text}  #: {total} = tg.step(lambda {arguments}: {text}, {arguments})")


def accumulation(p):
    total, shape, is_logical = p.name("acc"), _shape(p), p.chance(0.12)
    view = f"fold({total})"
    start = p.pick(made(p, shape), made(p, shape), _value(p, shape))
    is_literal = not is_logical and p.chance(0.15)
    if is_literal:
        start, modelled = "1.0", f"tg.full({list(shape)}, 1, None)"
        view += f".broadcast_to({list(shape)})"
    else:
        start = modelled = start + " > 0" * is_logical
    p.line(f"{total} = {start}  #: {total} = tg.accumulator({modelled})")

    def step(p, operand_shape=None):
        if is_logical:
            return _step(p, total, p.pick(*_LOGICAL_STEPS), _value(p, narrowed(p, shape)))
        operand = _value(p, narrowed(p, shape) if operand_shape is None else operand_shape)
        _step(p, total, p.pick(*_STEPS), operand)

    def special_step(p):
        kind = p.pick("relax", "choose", "choose", "matmul")
        if is_logical or (kind == "matmul" and len(shape) < 2):
            step(p)
        elif kind == "relax":
            _step(p, total, "{0} + {1}", f"2 * ({_value(p, shape)} - {total})")
        elif kind == "choose":
            test = f"{_value(p, shape)} > {p.pick(0, total)}"
            _step(p, total, "tg.where({1}, {2}, {0})", test, tile(p, narrowed(p, shape), 0))
        else:
            a, b = (_let(p, factor) for factor in factors(p, shape, 0))
            modelled = f"tg.step(lambda a, u: a + u, {total}, {a} @ {b})"
            p.line(f"{total} = tg.matmul({a}, {b}, {total})  #: {total} = {modelled}")

    def guarded(p):
        with p.suite(f"if {_condition(p)}:"):
            step(p)

    def nested(p):
        (step if p.depth > 1 else lambda p: _loop(p, lambda: step(p)))(p)

    def left(p):
        with p.suite(f"if {_condition(p)}:"):
            p.line(p.pick("break", "continue"))
        step(p)

    def used(p):
        name = p.name("t")
        p.line(f"{name} = {view}")
        p.variables[name] = shape
        p.pick(step, effect)(p)

    def body():
        if is_literal:
            step(p, shape)
        statement(p, *[step] * 4, special_step, guarded, nested)
        for _ in range(p.pick(0, 0, 1, 2)):
            statement(p, step, step, special_step, guarded, nested, left, used, used)

    _loop(p, body, None if is_literal else f"{view}.min() < 3")
    p.line(f"{total} = {view}")
    p.variables[total] = shape


def recurrence(p):
    """A carried variable that is no accumulator."""
    name, shape = p.name("h"), _shape(p)
    p.line(f"{name} = {p.pick(made(p, shape), _value(p, shape))}")

    def body():
        new = _value(p, shape)
        scan = [f"fold({new}.cumsum(0) + {name}[-1])"] * bool(shape)
        p.line(f"{name} = {p.pick(new, f'fold({name} * 2 + {new})', f'fold({name} - {new})', *scan)}")
        p.variables[name] = shape
        if p.chance(0.25):
            statement(p, effect)

    _loop(p, body)
    p.variables[name] = shape


def _mask(p, value, shape):
    if p.chance(0.6):
        return ""
    masks = [
        f"tg.full_like({value}, 1).fill(0) > 0",
        f"{value} > 0",
        f"{tile(p, narrowed(p, shape), 0)} > 0",
        "n > 1",
    ]
    masks += [f"{positions(shape, p.axis(shape))} < m"] * 2 if shape else []
    return f", mask={p.pick(*masks)}"


def _store(p, value, shape):
    p.line(f"tg.store({value}, {p.output(shape, 'offsets=')}{_mask(p, value, shape)})")


def _store_filled(p, value, shape):
    p.line(f"tg.store({value}.fill(77), {p.output(shape, 'offsets=', 'larger')})")


def _atomic(p, value, shape):
    place = p.output(shape, "", p.pick("alike", "larger", "larger", "smaller"))
    call = f"tg.atomic_{p.pick('add', 'add', 'max', 'min')}({value}, {place}{_mask(p, value, shape)})"
    if p.chance(0.3):
        _store_filled(p, call, shape)
    else:
        p.line(call)


def _scatter(p, value, shape):
    spill = p.pick(0, 0, 0, 0, 1)
    indices = [
        index(p, shape, p.pick(0, 0, 1), spill),
        *(index(p, narrowed(p, shape), 0) for _ in range(p.pick(0, 0, 1))),
    ]
    if p.chance(0.3):
        value, indices[0] = tile(p, narrowed(p, shape), 0), f"{value}.to(tg.int64) % 5"
    first = _let(p, indices[0])
    mask = f", mask=({first} > -1) & ({first} < 5)" if spill and p.chance(0.7) else _mask(p, value, shape)
    place = f"{p.table(len(indices), 'out')}, [{', '.join([first, *indices[1:]])}]"
    p.line(f"tg.{p.pick('scatter', 'scatter_add')}({value}, {place}{mask})")


def effect(p):
    """Writes the latest variable, or something that is computed from the variables."""
    name, shape = p.name("v"), _shape(p)
    forms = [_store, _store, _store, _store_filled, _atomic, _scatter]
    if p.variables and p.chance(0.5):
        name, shape = list(p.variables.items())[-1]
    elif shape and p.chance(0.2):
        p.line(f"{name} = {irregular(p, shape, p.pick(0, 1), p.axis(shape))}")
        forms = [_store, _store_filled, _store_filled, _atomic, _atomic, _scatter]
    else:
        shape = p.pick(shape, shape[1:], ())
        p.line(f"{name} = {tile(p, shape, p.pick(1, 1, 2))}")
    p.pick(*forms)(p, name, shape)
