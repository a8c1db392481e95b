# SPDX-License-Identifier: GPL-2.0-only
"""What a long command tells its user meanwhile, on standard error."""

import contextlib
import importlib.util
import sys
import threading
import time
from collections.abc import Callable, Iterator

_HEARTBEAT_SECONDS = 30
_REDRAW_SECONDS = 0.5


def note(message: str) -> None:
    print(f"==> {message}", file=sys.stderr, flush=True)


def warn(message: str) -> None:
    print(f"pibooster: warning: {message}", file=sys.stderr, flush=True)


@contextlib.contextmanager
def progress(state: Callable[[], str]) -> Iterator[None]:
    """Show the time so far and `state()` during the block: live on a terminal, otherwise now and then."""
    started, ended = time.monotonic(), threading.Event()

    def line() -> str:
        minutes, seconds = divmod(int(time.monotonic() - started), 60)
        return f"    {minutes:02}:{seconds:02}, {state()}"

    def live() -> None:
        from tqdm import tqdm

        with tqdm(bar_format="{desc}", leave=False, dynamic_ncols=True) as bar:
            while not ended.wait(_REDRAW_SECONDS):
                bar.set_description_str(line())

    def now_and_then() -> None:
        while not ended.wait(_HEARTBEAT_SECONDS):
            print(line(), file=sys.stderr, flush=True)

    redraw = sys.stderr.isatty() and importlib.util.find_spec("tqdm")
    thread = threading.Thread(target=live if redraw else now_and_then, daemon=True)
    thread.start()
    try:
        yield
    finally:
        ended.set()
        thread.join()
