"""A CPU-bound WSGI application: /search takes 200 ms, /checkout 20 ms, and other pages 5 ms."""

import time

COSTS = {"search": 0.2, "checkout": 0.02}


def application(environ, start_response):
    cost = COSTS.get(environ["PATH_INFO"].split("/")[1], 0.005)
    end = time.process_time() + cost
    while time.process_time() < end:
        pass
    start_response("200 OK", [("Content-Length", "3")])
    return [b"ok\n"]
