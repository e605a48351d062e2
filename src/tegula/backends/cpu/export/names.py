"""Makes users' names and text safe in C and C++."""

from __future__ import annotations

import re

from tegula.ir.reports import printable_ascii

_KEYWORDS = """
    alignas alignof and and_eq asm auto bitand bitor bool break case catch char class co_await co_return
    co_yield compl concept const const_cast consteval constexpr constinit continue contract_assert decltype
    default delete do double dynamic_cast else enum explicit export extern false float for friend goto if
    inline int long mutable namespace new noexcept not not_eq nullptr operator or or_eq private protected
    public register reinterpret_cast requires restrict return short signed sizeof static static_assert
    static_cast struct switch template this thread_local throw true try typedef typeid typename typeof
    typeof_unqual union unsigned using virtual void volatile while xor xor_eq
"""
_MACROS = """
    complex errno far i386 imaginary interface linux math_errhandling near noreturn sa_handler sa_sigaction
    small st_atime st_ctime st_mtime stderr stdin stdout unix I
"""
_RESERVED = frozenset((_KEYWORDS + _MACROS).split())
# Any longer word in capitals may be a macro of a header that came before ours.
_RESERVED_FORMS = r"u?int\d+_t|[A-Z][A-Z0-9_]{2,}"


def identifier(name: str) -> str:
    """`name` in ASCII letters, digits and single underscores, starting with a letter."""
    spelt = "".join(each if each.isascii() else f"u{ord(each):04x}" for each in name)
    spelt = re.sub(r"[^A-Za-z0-9]+", "_", spelt)
    return spelt if spelt[:1].isalpha() else f"n{spelt}"


class Scope:
    """Hands out names that differ from each other, and from all that the languages keep for themselves."""

    def __init__(self, *taken: str) -> None:
        self._taken = set(taken)

    def member(self, name: str) -> str:
        spelt = identifier(name)
        is_reserved = spelt in _RESERVED or re.fullmatch(_RESERVED_FORMS, spelt)
        return self.unique(f"{spelt.rstrip('_')}_" if is_reserved else spelt)

    def unique(self, name: str) -> str:
        candidate, count = name, 1
        while candidate in self._taken:
            count += 1
            candidate = f"{name.rstrip('_')}_{count}"
        self._taken.add(candidate)
        return candidate


def comment_text(text: str) -> str:
    """`text` as one line of ASCII that can neither end a `/* */` comment, nest one nor form a trigraph."""
    return re.sub(r"(?<=\*)(?=/)|(?<=/)(?=\*)|(?<=\?)(?=\?)", " ", printable_ascii(text))
