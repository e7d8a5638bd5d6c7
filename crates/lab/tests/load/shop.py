"""A shop for scenario tests: log in, follow a redirect, then order with a token and a cookie."""

import hashlib
import json
from urllib.parse import parse_qs


def secret(kind, user):
    return hashlib.sha256(f"{kind} {user}".encode()).hexdigest()


def application(environ, start_response):
    def reply(status, body, *headers):
        start_response(status, [("Content-Type", "application/json"), *headers])
        return [json.dumps(body).encode()]

    body = environ["wsgi.input"].read().decode()
    request = environ["REQUEST_METHOD"], environ["PATH_INFO"]
    if request == ("POST", "/login"):
        form = {name: values[0] for name, values in parse_qs(body).items()}
        if form["password"] != f"{form['user']} & co":
            return reply("403 Forbidden", {})
        cookie = f"session={form['user']}.{secret('cookie', form['user'])}; Path=/; HttpOnly"
        return reply("303 See Other", {}, ("Location", "account"), ("Set-Cookie", cookie))

    user, _, signature = environ.get("HTTP_COOKIE", "").removeprefix("session=").partition(".")
    if signature != secret("cookie", user):
        return reply("401 Unauthorized", {})
    if request == ("GET", "/account"):
        return reply("200 OK", {"token": secret("token", user)})
    if environ.get("HTTP_AUTHORIZATION") != f"Bearer {secret('token', user)}":
        return reply("401 Unauthorized", {})
    with open("orders.log", "a", encoding="utf-8") as log:
        log.write(f"{user} {json.loads(body)['item']}\n")
    return reply("201 Created", {"state": "paid"})
