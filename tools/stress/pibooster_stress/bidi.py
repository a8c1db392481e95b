# SPDX-License-Identifier: GPL-2.0-only
"""A client for Firefox's remote protocol, WebDriver BiDi."""

import json
import socket
from collections.abc import Callable
from typing import Any

import websocket

from pibooster_stress.sites import ADDRESS


class BidiError(Exception):
    """The browser refused a command."""


class DisconnectedError(BidiError):
    """The browser has closed the connection."""


class Connection:
    """Runs one command at a time. `wait(descriptor)` returns once that is readable, or raises."""

    def __init__(self, port: int, timeout: float, wait: Callable[[int], None]) -> None:
        self._wait = wait
        self._last_id = 0
        try:
            # Given a socket, the library leaves the environment's proxy settings alone.
            self._link = socket.create_connection((ADDRESS, port), timeout)
            self._socket = websocket.create_connection(
                f"ws://{ADDRESS}:{port}/session", timeout, socket=self._link, suppress_origin=True
            )
        except (OSError, websocket.WebSocketException) as error:
            raise DisconnectedError(f"no connection to its remote protocol: {error}") from error

    def call(self, method: str, **parameters: object) -> dict[str, Any]:
        self._last_id += 1
        try:
            self._socket.send(json.dumps({"id": self._last_id, "method": method, "params": parameters}))
            reply: dict[str, Any] = {}
            while reply.get("id") != self._last_id:
                self._wait(self._link.fileno())
                if not (text := self._socket.recv()):
                    raise DisconnectedError("it closed the connection")
                reply = json.loads(text)
        except (OSError, websocket.WebSocketException) as error:
            raise DisconnectedError("it closed the connection") from error
        if reply["type"] == "error":
            raise BidiError(f"{method}: {reply['error']}: {reply['message']}")
        result: dict[str, Any] = reply["result"]
        return result

    def close(self) -> None:
        self._link.close()
