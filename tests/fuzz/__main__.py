"""Compares back ends on many random kernels, and prints a small reproducer for each that fails.

    python -m tests.fuzz 0 20000 --backend cpu --processes 2

TEGULA_CPU holds the kernels to an older processor.
"""

from tests.fuzz.campaign import command
from tests.fuzz.generator import generate


def _summary(totals):
    return [f"{totals['finished']} of {totals['launches']} launches ran to the end"]


if __name__ == "__main__":
    command(generate, ["cpu", "triton"], _summary, __doc__)()
