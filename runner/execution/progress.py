"""The progress bar of a sweep."""

import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from tqdm import tqdm

#: Receives the estimated seconds of the work done so far.
type ProgressCallback = Callable[[float], None]

_BAR_FORMAT = "{percentage:3.0f}%|{bar}| {elapsed} elapsed, {remaining} remaining"


class _ProgressBar(tqdm):  # type: ignore[type-arg]
    """Has a thread lock. tqdm's default lock starts a process, which prints errors on Ctrl-C."""


_ProgressBar.set_lock(threading.RLock())


@contextmanager
def open_progress_bar(total_seconds: float) -> Iterator[ProgressCallback]:
    """Show progress towards `total_seconds` of estimated work, if stderr is a terminal."""
    with _ProgressBar(
        total=total_seconds,
        bar_format=_BAR_FORMAT,
        disable=not sys.stderr.isatty(),
        leave=False,
        smoothing=0.1,
    ) as bar:

        def report_progress(seconds: float) -> None:
            bar.update(min(seconds, total_seconds) - bar.n)

        yield report_progress
