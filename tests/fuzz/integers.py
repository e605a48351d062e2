"""Random integer formulas of narrow data in wide dtypes, as image and quantising code has them."""

_CONSTANTS = 1, 2, 3, 7, 9, 15, 77, 127, 128, 255, 256, 1000, 65535, -1, -7, -128
_FORMS = [
    *(f"({{a}} {sign} {{b}})" for sign in "++--**&|^"),
    *(f"({{a}} {sign} {{k}})" for sign in ("+", "*", "&", "//", "//", "%", "%")),
    *(f"({{a}} {sign} {{s}})" for sign in ("//", "%", "+")),
    *(f"({{a}} {sign} {{count}})" for sign in (">>", ">>", "<<")),
    *(f"({{a}} {sign} ({{b}} & 15))" for sign in (">>", "<<", "//")),
    *(
        f"tg.where({{a}} {sign} {other}, {{b}}, {{k}})"
        for sign in ("<", ">=", "==")
        for other in ("{b}", "{s}")
    ),
    *(
        f"{{a}}.to(tg.{dtype}).to({{wide}})"
        for dtype in ("int8", "uint8", "int16", "uint16", "uint32", "bool_")
    ),
    "abs({a} - {b})",
    "abs({x} - {y})",
    "tg.minimum({x} + {y}, 255)",
    "tg.maximum({x} - {y}, 0)",
    "tg.clamp({a}, 0, 255)",
    "tg.maximum({a}, {b})",
    "tg.fmod({a}, {k})",
    "(~{a})",
    "(-{a})",
    "{a}.bitwise_count().to({wide})",
    "tg.clamp({a}.to(tg.float32) * 0.5, -100, 255).to({wide})",
]


def formula(pick, leaves, scalars, wide, depth):
    """An expression of the signed dtype `wide`. The first two leaves are tiles of any integers."""

    def part(depth):
        if not depth:
            return f"{pick(*leaves)}.to({wide})"
        a, b = part(depth - 1), part(pick(0, depth - 1))
        x, y = (f"{leaf}.to({wide})" for leaf in leaves[:2])
        numbers = {"k": f"({pick(*_CONSTANTS)})", "s": pick(*scalars), "count": pick(1, 4, 8, 12, 20)}
        return pick(*_FORMS).format(a=a, b=b, x=x, y=y, wide=wide, **numbers)

    return part(depth)
