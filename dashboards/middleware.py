"""WSGI middleware that checks the login, strips a proxy's path prefix and adds security headers.

It also answers the pages' check of their connection.
"""

import hmac
import re
from base64 import b64encode
from collections.abc import Collection, Iterable
from typing import Any
from urllib.parse import quote
from wsgiref.types import StartResponse, WSGIApplication, WSGIEnvironment

OWN_PATH = re.compile(r"/(_dash-.*|assets/[^/]+|metrics|report\.csv)$")


class AccessMiddleware:
    """Wraps the app. Each of `logins` is `user:password`; if there are none, no login is needed."""

    def __init__(
        self, app: WSGIApplication, logins: Collection[str], scripts: Iterable[str]
    ) -> None:
        self._app = app
        self._accepted = [b"basic " + b64encode(login.encode()) for login in logins]
        # The browser itself then refuses any request to another host.
        policy = (
            f"default-src 'self'; script-src 'self' {' '.join(scripts)}; base-uri 'none'; "
            "style-src 'self' 'unsafe-inline'; img-src 'self' data:; frame-ancestors 'self'"
        )
        self._headers = [("Content-Security-Policy", policy), ("X-Content-Type-Options", "nosniff")]

    def __call__(self, environ: WSGIEnvironment, respond: StartResponse) -> Iterable[bytes]:
        if not self._is_authorized(environ.get("HTTP_AUTHORIZATION", "")):
            challenge = ("WWW-Authenticate", 'Basic realm="telemetry", charset="UTF-8"')
            respond("401 Unauthorized", [challenge, ("Content-Type", "text/plain")])
            return [b"A user name and a password are needed.\n"]
        path = environ.get("PATH_INFO") or "/"
        if path.endswith("/_alive"):
            respond("204 No Content", [("Cache-Control", "no-store")])
            return []
        own = OWN_PATH.search(path)
        if not own and not path.endswith("/"):  # The page's links are relative to a folder.
            folder = quote(path.rpartition("/")[2], encoding="latin-1")
            query = quote(environ.get("QUERY_STRING", ""), safe="%&=+")
            respond("302 Found", [("Location", f"./{folder}/?{query}".removesuffix("?"))])
            return []

        def with_headers(status: str, headers: list[tuple[str, str]], *rest: Any) -> Any:
            return respond(status, [*headers, *self._headers], *rest)

        return self._app({**environ, "PATH_INFO": own[0] if own else "/"}, with_headers)

    def _is_authorized(self, header: str) -> bool:
        scheme, _, secret = header.partition(" ")
        offered = f"{scheme.lower()} {secret.strip()}".encode("latin-1", "replace")
        return not self._accepted or any(hmac.compare_digest(offered, a) for a in self._accepted)
