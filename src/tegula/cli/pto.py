"""`tegula pto`: check, convert and run PTO files."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from tegula.errors import TegulaError

if TYPE_CHECKING:
    from tegula.pto import Module

_FILE = click.Path(dir_okay=False, path_type=Path)
_OVERWRITE = click.option("--overwrite", is_flag=True, help="Allow an output to replace an input file.")


@contextmanager
def _reported() -> Iterator[None]:
    """The message goes out bare, so that editors find `file:line:column` at the start of a line."""
    try:
        yield
    except (TegulaError, OSError, MemoryError) as error:
        if isinstance(error, OSError) and error.filename:
            click.echo(f"{error.filename}: {error.strerror}", err=True)
        else:
            click.echo(error, err=True)
        raise SystemExit(1) from None


def _read(file: Path) -> Module:
    from tegula.pto import read

    return read(file)


def _protect(inputs: Sequence[Path], output: Path, overwrite: bool) -> None:
    if not overwrite and output.exists() and any(output.samefile(each) for each in inputs):
        raise click.UsageError(f"{output} is an input; name another file, or pass --overwrite")


@click.group()
def pto() -> None:
    """Check, convert and run PTO tile programs."""


@pto.command()
@click.argument("file", type=_FILE)
def check(file: Path) -> None:
    """Report the first mistake in FILE, or else list its entry points."""
    with _reported():
        module = _read(file)
        for name in module.entries:
            module[name]
            parameters = ", ".join(f"{each}: {type}" for each, type in module.parameters(name).items())
            click.echo(f"{name}({parameters})")
        click.echo("no mistakes found")


@pto.command()
@click.argument("file", type=_FILE)
@click.option("--level", type=click.IntRange(1, 2), required=True, help="1 for values, 2 for buffers.")
@click.option("-o", "--output", type=_FILE, help="Write here instead of to standard output.")
@_OVERWRITE
def convert(file: Path, level: int, output: Path | None, overwrite: bool) -> None:
    """Print FILE at level 1 or 2."""
    with _reported():
        text = _read(file).text(level)
        if output:
            _protect([file], output, overwrite)
            output.write_text(text, encoding="utf-8")
        else:
            click.echo(text, nl=False)


@pto.command(context_settings={"ignore_unknown_options": True})
@click.argument("file", type=_FILE)
@click.argument("arguments", nargs=-1)
@click.option("--entry", help="The function to run, if there is a choice.")
@click.option("--grid", default="1", show_default=True, help="The number of blocks, such as 8 or 4x2.")
@click.option(
    "-o", "--output", "outputs", multiple=True, metavar="NAME=FILE", help="Save an array afterwards."
)
@_OVERWRITE
def run(
    file: Path,
    arguments: Sequence[str],
    entry: str | None,
    grid: str,
    outputs: Sequence[str],
    overwrite: bool,
) -> None:
    """Run a function of FILE.

    Give its ARGUMENTS in order or as NAME=VALUE. An array is a .npy file, or a shape such as 100x64 for
    zeros. Without --output, the arrays that the function writes are printed.
    """
    import numpy as np

    with _reported():
        module = _read(file)
        if not entry and len(module.entries) != 1:
            raise click.UsageError(f"choose a function with --entry: {', '.join(module)}")
        entry = (entry or module.entries[0]).removeprefix("@")
        parameters = module.parameters(entry)
        words = _by_name(arguments, list(parameters))
        values = {name: _argument(name, words[name], type) for name, type in parameters.items()}
        arrays = {name: value for name, value in values.items() if isinstance(value, np.ndarray)}
        inputs = [file, *(Path(words[name]) for name in arrays if not _extents(words[name]))]
        saved: dict[Path, str] = {}
        for name, _, path in (output.partition("=") for output in outputs):
            if name not in arrays or not path:
                raise click.UsageError(f"--output takes NAME=FILE, where NAME is one of {', '.join(arrays)}")
            _protect(inputs, Path(path), overwrite)
            if saved.setdefault(Path(path).resolve(), name) != name:
                raise click.UsageError(f"two arrays cannot both be saved in {path}")
        if not (blocks := _extents(grid)):
            raise click.UsageError(f"--grid is {grid!r}, but must look like 8 or 4x2")
        module[entry][blocks](**values)
        for destination, name in saved.items():
            with destination.open("wb") as stream:
                np.save(stream, arrays[name])
        written = () if saved else module[entry].compile(**values).function.written_names()
        for name in (name for name in arrays if name in written):
            click.echo(f"{name} =\n{arrays[name]}")


def _extents(word: str) -> tuple[int, ...]:
    parts = word.replace(",", "x").split("x")
    return tuple(map(int, parts)) if all(part.isdecimal() and len(part) < 19 for part in parts) else ()


def _by_name(arguments: Sequence[str], names: list[str]) -> dict[str, str]:
    words: dict[str, str] = {}
    for argument in arguments:
        name, equals, word = argument.removeprefix("%").partition("=")
        if not equals or Path(argument).exists():
            name, word = next((each for each in names if each not in words), ""), argument
        if name not in names or name in words:
            raise click.UsageError(f"unexpected argument {argument!r}; give each of {', '.join(names)} once")
        words[name] = word
    if missing := [name for name in names if name not in words]:
        raise click.UsageError(f"no value is given for {', '.join(missing)}")
    return words


def _argument(name: str, word: str, type: Any) -> Any:
    import numpy as np

    from tegula.pto.types import Scalar

    try:
        if isinstance(type, Scalar):
            return float(word) if type.dtype.is_float else int({"true": "1", "false": "0"}.get(word, word))
        dtype = type.element.dtype
        if shape := _extents(word):
            return np.zeros(shape, dtype.numpy)
        with open(word, "rb") as stream:
            array = np.lib.format.read_array(stream)
    except (ValueError, OSError) as error:
        raise click.UsageError(f"cannot take {word!r} for {name}, of type {type}: {error}") from None
    # The format has no name for bfloat16, and NumPy saves it as plain bytes.
    if array.dtype == np.dtype("V2") and dtype.name == "bfloat16":
        array = array.view(dtype.numpy)
    return array.astype(array.dtype.newbyteorder("="), order="C", copy=False)
