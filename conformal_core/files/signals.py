"""Treat every request to stop as Ctrl-C."""

import contextlib
import signal
import threading
from collections.abc import Iterator


def stop_signals() -> list[int]:
    """Those that this system has, less any that `nohup` or a shell has set to be ignored."""
    known = [
        getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGHUP") if hasattr(signal, name)
    ]
    return [number for number in known if signal.getsignal(number) != signal.SIG_IGN]


@contextlib.contextmanager
def uninterrupted() -> Iterator[None]:
    """Put off Ctrl-C until the block ends, so that no row is half counted."""
    heard: list[int] = []
    handlers = {
        number: signal.signal(number, lambda received, _: heard.append(received))
        for number in stop_signals()
        if threading.current_thread() is threading.main_thread()  # no other hears signals
    }
    try:
        yield
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)
    if heard:
        raise KeyboardInterrupt
