# SPDX-License-Identifier: GPL-2.0-only
"""A saturated web server: lighttpd, driven by ab over loopback. CGI makes a process a request."""

from __future__ import annotations

import re
from collections.abc import Iterator

from pibooster.errors import PiBoosterError
from pibooster.target import Result
from pibooster_bench.machines.services import service
from pibooster_bench.results import Sample
from pibooster_bench.suite import Context, Load, Setting, Suite
from pibooster_bench.suites.cases import ROUNDS, Case, Reading, find_number, run_cases, with_instruction_twin

_CLIENTS = 8
_PAGE = "<!doctype html><title>PiBooster</title>\n" + "<p>A line of a static page.\n" * 128
_SCRIPT = "printf 'Content-Type: text/plain\\r\\n\\r\\nA page from a script.\\n'\n"
_CONFIG = """\
server.document-root = "{root}"
server.bind = "127.0.0.1"
server.port = {port}
server.modules = ("mod_cgi")
cgi.assign = (".cgi" => "/bin/sh")
"""


def read_ab(result: Result) -> Reading:
    """ab succeeds even if every answer was an error page, and those are quick to serve."""
    if bad := re.search(r"^(Failed requests|Non-2xx responses): +[1-9]\d*", result.stdout, re.MULTILINE):
        raise PiBoosterError(f"the web server did not serve its pages ({' '.join(bad[0].split())})")
    rate = find_number(r"^Requests per second: +([\d.]+)", result.stdout, "ab")
    return Reading(rate, "1/s", find_number(r"^Complete requests: +(\d+)", result.stdout, "ab"))


def _web(context: Context) -> Iterator[Sample]:
    server, client = context.require("lighttpd", "lighttpd"), context.require("ab", "apache2-utils")
    port = context.number("port")
    context.put("www/static.html", _PAGE)
    context.put("www/script.cgi", _SCRIPT)
    config = context.put("lighttpd.conf", _CONFIG.format(root=f"{context.work_dir}/www", port=port))

    def case(name: str, page: str) -> Case:
        requests = context.number(f"{name}-requests")
        options = ["-q", "-s", "300", "-c", str(min(_CLIENTS, requests)), "-n", str(requests)]
        return Case(name, [client, *options, f"http://127.0.0.1:{port}/{page}"], read_ab, "request")

    # lighttpd says this only once it has the port, so the load can't reach another server.
    with service(context.target, ["sh", "-c", 'exec "$0" -D -f "$1" 2>&1', server, config], "server started"):
        yield from run_cases(context, [case("static", "static.html"), case("cgi", "script.cgi")])


SUITES = with_instruction_twin(
    Suite(
        "web",
        "a saturated web server, with static pages and with CGI",
        _web,
        load=Load.BUSY,
        settings={
            "static-requests": Setting(300, 200_000, "requests for the static page"),
            "cgi-requests": Setting(32, 20_000, "requests for the script"),
            "port": Setting(18080, 18080, "the server's port on loopback"),
            **ROUNDS,
        },
    )
)
