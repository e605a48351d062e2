"""The padding rules. They turn absent elements into intervals, masks and selects for every back end."""

from tegula.language.padding.rewrite import apply_padding_rules

__all__ = ["apply_padding_rules"]
