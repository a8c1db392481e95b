# SPDX-License-Identifier: GPL-2.0-only
"""The pages that the browser opens, served on the loopback interface.

Firefox gives each site a process, and tabs of one site share it. So each tab
gets a site of its own, site-N.localhost: Firefox maps such names to loopback
itself, without DNS. The server is also the browser's proxy for all other
hosts, and refuses them.
"""

import re
import socketserver
import threading
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler

from pibooster.errors import PiBoosterError

ADDRESS = "127.0.0.1"

_PAGE = """<!doctype html>
<meta charset="utf-8">
<link rel="icon" href="data:,">
<title>Site {site}</title>
<h1>PiBooster stress test: site {site}</h1>
<ol id="list"></ol>
<script>
  for (let i = 1; i <= 20; i++) {{
    const item = document.createElement("li");
    item.textContent = `${{i}} times {site} is ${{i * {site}}}`;
    document.getElementById("list").append(item);
  }}
</script>
"""


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self) -> None:
        host = re.fullmatch(r"site-(\d{1,12})\.localhost:\d+", self.headers.get("Host", ""))
        if host is None or self.path != "/":
            self.send_error(HTTPStatus.FORBIDDEN)
            return
        page = _PAGE.format(site=host[1]).encode()
        self.send_response(HTTPStatus.OK)
        self.send_header("Content-Type", "text/html; charset=utf-8")
        self.send_header("Content-Length", str(len(page)))
        self.end_headers()
        self.wfile.write(page)

    def log_message(self, format: str, *args: object) -> None:
        pass


class Sites(socketserver.ThreadingTCPServer):
    """Serves while its `with` block runs. (HTTPServer would ask DNS for its own name.)"""

    daemon_threads = True

    def __init__(self) -> None:
        try:
            super().__init__((ADDRESS, 0), _Handler)
        except OSError as error:
            raise PiBoosterError(
                f"cannot listen on {ADDRESS} ({error.strerror}); run `ip link set lo up`"
            ) from error
        self.port: int = self.server_address[1]

    def __enter__(self) -> "Sites":
        threading.Thread(target=self.serve_forever, daemon=True).start()
        return self

    def __exit__(self, *_exception: object) -> None:
        self.shutdown()
        self.server_close()

    def handle_error(self, request: object, client_address: object) -> None:
        """Stay quiet: a browser that quits drops its connections, and reports a page that failed."""

    def url(self, site: int) -> str:
        return f"http://site-{site}.localhost:{self.port}/"
