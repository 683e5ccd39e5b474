"""The requests that signal handlers make of the worker threads."""

import signal
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field


@dataclass
class RunControl:
    stop_event: threading.Event = field(default_factory=threading.Event)
    #: The time for workers to save after a stop. One that is compiling or estimating is abandoned.
    shutdown_timeout_seconds: float = 0.5
    #: Each running batch saves a snapshot, and continues, when this changes.
    save_request_count: int = 0
    #: Whether SIGTERM requests snapshots in place of a stop.
    ignores_sigterm: bool = False

    def request_save(self) -> None:
        self.save_request_count += 1

    def handle_sigterm(self) -> None:
        if self.ignores_sigterm:
            self.request_save()
        else:
            self.stop_event.set()


@contextmanager
def handle_signals(handlers: Mapping[int, Callable[[], None]]) -> Iterator[None]:
    """Install `handlers` during the block. Does nothing outside the main thread."""
    with ExitStack() as stack:
        if threading.current_thread() is threading.main_thread():
            for number in handlers:
                previous = signal.signal(number, lambda number, _: handlers[number]())
                stack.callback(signal.signal, number, previous)
        yield
