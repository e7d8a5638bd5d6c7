"""A WSGI application that describes the request that it got."""

import hashlib


def application(environ, start_response):
    digest = hashlib.sha256(environ["wsgi.input"].read()).hexdigest()[:8]
    start_response("200 OK", [("Content-Type", "text/plain")])
    yield f"{environ['REQUEST_METHOD']} {environ['RAW_URI']} {digest} ".encode()
    yield f"{environ['HTTP_X_FORWARDED_FOR']} {environ.get('HTTP_COOKIE')}".encode()
