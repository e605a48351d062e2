"""Checks random kernels on ragged tiles against two oracles, and prints a small script for each that fails.

python -m tests.fuzz.edges 0 20000 --backend interpreter
"""

from tests.fuzz.campaign import command
from tests.fuzz.edges.generator import generate


def _summary(totals):
    def share(name, whole="launches"):
        return f"{totals[name] / max(totals[whole], 1):.1%}"

    lines = [f"{totals['launches']} launches, {share('refused')} refused"]
    for judged in "by the model", "by NumPy":
        kernels = share(f"kernels {judged}", "kernels")
        lines.append(f"judged {judged}: {share(judged)} of launches, {kernels} of kernels")
    return lines + [f"{count} launches, {name}" for name, count in sorted(totals.items()) if ": " in name]


if __name__ == "__main__":
    command(generate, ["interpreter", "cpu", "triton"], _summary, __doc__)()
