"""The error for a mistake in PTO text."""

from __future__ import annotations

from tegula.errors import CompileError


class PtoError(CompileError):
    """A mistake in PTO text. It shows `file:line:column`, the cause, and the line with a caret."""

    def __str__(self) -> str:
        if not (span := self.span):
            return self.message
        # A generated file may be one enormous line.
        skipped = max(0, span.start - 100)
        end = min(span.end, span.start + 60) - skipped
        shown = span._replace(text=span.text[skipped:][:240], start=span.start - skipped, end=end)
        excerpt = shown.excerpt().split("\n")[-2:]
        return "\n".join([f"{span}:{span.start + 1}: {self.message}", *excerpt])
