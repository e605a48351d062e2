"""A progress bar, for a terminal only."""

from __future__ import annotations

import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager


@contextmanager
def progress_bar(title: str, steps: int) -> Iterator[Callable[[], None]]:
    """Gives a function to call after each step. The bar is erased at the end."""
    if not (sys.stderr and sys.stderr.isatty()) or threading.current_thread() is not threading.main_thread():
        yield lambda: None
        return
    from rich.console import Console
    from rich.markup import escape
    from rich.progress import Progress

    # A thread that redraws the bar would disturb the timings.
    with Progress(
        console=Console(stderr=True),
        auto_refresh=False,
        transient=True,
        redirect_stdout=False,
        redirect_stderr=False,
    ) as progress:
        task = progress.add_task(escape(title), total=steps)
        yield lambda: progress.update(task, advance=1, refresh=True)
