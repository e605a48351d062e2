"""The `tegula` command."""

import click

from tegula.cli import cache, demo, info, pto


@click.group()
@click.version_option(package_name="tegula")
def main() -> None:
    """Tegula: a Python language and JIT compiler for tile kernels."""


main.add_command(cache.cache)
main.add_command(demo.demo)
main.add_command(info.info)
main.add_command(pto.pto)
