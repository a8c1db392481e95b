# SPDX-License-Identifier: GPL-2.0-only
"""The paper's busy state: start Firefox, open tabs one by one, quit, and repeat."""

import collections
import contextlib
import os
import shutil
import tempfile
from dataclasses import dataclass
from pathlib import Path

from pibooster.errors import PiBoosterError
from pibooster_stress import profile
from pibooster_stress.browser import Browser
from pibooster_stress.run import StressLoad, StressRun
from pibooster_stress.sites import Sites


@dataclass(frozen=True)
class Pace:
    """A limit that does not apply is infinite."""

    rounds: float
    tabs: float
    round_seconds: float
    tab_interval: float
    open_tabs: int


class FirefoxLoad(StressLoad):
    name = "firefox"

    def __init__(
        self, pace: Pace, program: str | None, *, desktop: bool, sandbox: bool, timeout: float
    ) -> None:
        if desktop and not (os.environ.get("DISPLAY") or os.environ.get("WAYLAND_DISPLAY")):
            raise PiBoosterError("--desktop needs DISPLAY or WAYLAND_DISPLAY; leave it out to run headless")
        self._command = [_find(program), *([] if desktop else ["--headless"])]
        self._pace = pace
        self._desktop = desktop
        self._sandbox = sandbox
        self._timeout = timeout
        self._rounds = 0
        self._tabs = 0

    def drive(self, run: StressRun) -> None:
        with tempfile.TemporaryDirectory(prefix="pibooster-stress-") as home, Sites() as sites:
            folder = profile.create(Path(home), sites.port, self._timeout, desktop=self._desktop)
            environment = profile.environment(Path(home), desktop=self._desktop, sandbox=self._sandbox)
            while self._rounds < self._pace.rounds and run.remaining() > 0:
                self._round(run, sites, folder, environment)

    def _round(self, run: StressRun, sites: Sites, folder: Path, environment: dict[str, str]) -> None:
        number = self._rounds + 1
        start, tabs, created, exited = run.elapsed(), self._tabs, run.census.created, run.census.exited
        run.emit("round_start", round=number)
        with contextlib.closing(Browser(run, self._command, environment, folder, self._timeout)) as browser:
            run.emit("browser_ready", round=number, version=browser.connect())
            self._open_tabs(run, browser, sites, end=start + self._pace.round_seconds)
            run.census.update()
            run.memory.sample(run.census.members)
            browser.quit()
        self._rounds = number
        run.emit(
            "round_end",
            round=number,
            tabs=self._tabs - tabs,
            seconds=round(run.elapsed() - start, 3),
            processes_created=run.census.created - created,
            processes_exited=run.census.exited - exited,
            memory_peak_bytes=run.memory.take_recent_peak(),
        )

    def _open_tabs(self, run: StressRun, browser: Browser, sites: Sites, end: float) -> None:
        """Open tabs until a limit is reached; at least one, however long the start took."""
        tabs: collections.deque[str] = collections.deque()
        opened = 0
        while True:
            next_tab = run.elapsed() + self._pace.tab_interval
            opened += 1
            tabs.append(browser.open_tab(sites.url(opened)))
            self._tabs += 1
            run.emit("tab", round=self._rounds + 1, tab=opened)
            if len(tabs) > self._pace.open_tabs:
                browser.close_tab(tabs.popleft())
            if opened >= self._pace.tabs:
                return
            browser.pause(min(min(next_tab, end) - run.elapsed(), run.remaining()))
            if run.elapsed() >= end or run.remaining() <= 0:
                return

    def processes(self, run: StressRun) -> tuple[int, int]:
        return run.census.created, run.census.exited

    def totals(self, seconds: float) -> dict[str, float]:
        return {"rounds": self._rounds, "tabs": self._tabs}


def _find(program: str | None) -> str:
    for name in (program,) if program else ("firefox-esr", "firefox"):
        if path := shutil.which(name):
            return path
    if program:
        raise PiBoosterError(f"{program} is not an executable file; give --firefox the path of Firefox")
    raise PiBoosterError(
        "Firefox is not installed; install firefox-esr, or run a browserless load: `pibooster stress fork`"
    )
