"""A CPU-bound WSGI application: /search takes 200 ms, /checkout 20 ms, and other pages 5 ms."""

from __future__ import annotations

import time
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from wsgiref.types import StartResponse, WSGIEnvironment

COSTS = {"search": 0.2, "checkout": 0.02}


def application(environ: WSGIEnvironment, start_response: StartResponse) -> list[bytes]:
    cost = COSTS.get(environ["PATH_INFO"].split("/")[1], 0.005)
    end = time.process_time() + cost
    while time.process_time() < end:
        pass
    start_response("200 OK", [("Content-Length", "3")])
    return [b"ok\n"]
