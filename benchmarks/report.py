"""What a mode found, as text, Markdown and JSON."""

import json
import platform
import sys
from dataclasses import asdict, dataclass, field
from importlib import metadata
from pathlib import Path

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from benchmarks.libraries import is_peer

_PACKAGES = ("tegula", "numpy", "torch", "jax", "onnxruntime", "numba", "scipy", "opencv-python-headless")
_STYLES = {"met": "green", "missed": "red", "failed": "bold red"}


def duration(seconds):
    if seconds is None:
        return ""
    scale, unit = (1, "s") if seconds >= 1 else (1e3, "ms") if seconds >= 1e-3 else (1e6, "µs")
    return f"{float(f'{seconds * scale:.3g}'):g} {unit}"


def times(ratio):
    return "" if ratio is None else f"{ratio:.2f}x"


def verdict(value, at_least=None, at_most=None):
    if value is None or (at_least is None and at_most is None):
        return ""
    return "met" if (value >= at_least if at_most is None else value <= at_most) else "missed"


def judged(value, at_least=None, at_most=None, show=times):
    """The cells for a figure, its target and whether it is met."""
    target = f"≥ {show(at_least)}" if at_most is None else f"≤ {show(at_most)}"
    return ["" if value is None else show(value), target, verdict(value, at_least, at_most)]


def time_cell(timings, name):
    timing = timings.get(name)
    return "failed" if timing and timing.failures and not timing.bursts else duration(timings.seconds(name))


def _processor():
    cpuinfo = Path("/proc/cpuinfo")
    lines = cpuinfo.read_text().splitlines() if cpuinfo.exists() else []
    facts = {key.strip(): value.strip() for key, _, value in (line.partition(":") for line in lines)}
    if "model name" not in facts:
        return platform.processor() or platform.machine()
    return f"{facts['model name']} (family {facts.get('cpu family')}, model {facts.get('model')})"


def _versions():
    return {name: found.version for name in _PACKAGES for found in metadata.distributions(name=name)}


@dataclass
class Report:
    settings: object
    tables: list = field(default_factory=list)
    notes: list = field(default_factory=list)
    measurements: list = field(default_factory=list)
    has_failed: bool = False
    """Whether Tegula, and not just a peer, gave an error or a wrong result."""

    def add_table(self, title, header, rows):
        """Columns that are empty in every row are left out."""
        columns = [column for column in zip(header, *rows) if any(column[1:])]
        if columns:
            header, *rows = zip(*columns)
            self.tables.append({"title": title, "header": header, "rows": rows})

    def add_failure(self, subject, reason, is_ours):
        self.notes.append(f"Failed: {subject}: {reason}")
        self.has_failed |= is_ours

    def record(self, results):
        """Keeps every burst for the JSON, and notes each failure."""
        for case, timings in results.items():
            libraries = {name: {"seconds": each.seconds, **asdict(each)} for name, each in timings.items()}
            self.measurements.append({"name": case.name, **case._asdict(), "libraries": libraries})
            for name, timing in timings.items():
                for variant, reason in timing.failures.items():
                    self.add_failure(f"{case.name} in {name} ({variant})", reason, not is_peer(name))
        return results

    def _conditions(self):
        versions = ", ".join(f"{name} {version}" for name, version in _versions().items())
        held = ", held to AVX2" if self.settings.avx2 else ""
        return f"{_processor()}, {self.settings.threads} threads{held}; {versions}."

    def show(self):
        console = Console(width=None if sys.stdout.isatty() else 200)
        for each in self.tables:
            table = Table(*each["header"], title=each["title"], title_justify="left", box=box.SIMPLE_HEAD)
            for row in each["rows"]:
                table.add_row(*(Text(cell, _STYLES.get(cell, "")) for cell in row))
            console.print(table)
        for note in [*self.notes, self._conditions()]:
            console.print(Text(note), soft_wrap=True)

    def markdown(self):
        paragraphs = []
        for table in self.tables:
            lines = [table["header"], ["---"] * len(table["header"]), *table["rows"]]
            paragraphs += [f"### {table['title']}", "\n".join(f"| {' | '.join(line)} |" for line in lines)]
        return "\n\n".join([*paragraphs, *self.notes, self._conditions()]) + "\n"

    def save(self, stem):
        stem.parent.mkdir(parents=True, exist_ok=True)
        content = asdict(self) | {"settings": self.settings._asdict(), "conditions": self._conditions()}
        Path(f"{stem}.json").write_text(json.dumps(content, indent=1, ensure_ascii=False), "utf-8")
        Path(f"{stem}.md").write_text(self.markdown(), "utf-8")
