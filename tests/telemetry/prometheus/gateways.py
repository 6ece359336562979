"""Stand-ins for what sites put in front of a store. Those that answer queries ask a real one."""

import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl

import requests

USUAL_HEADERS = {"Content-Type": "text/plain", "Location": "https://login.invalid/?next=x"}


@contextmanager
def gateway(answer):
    """`answer` takes the request's headers, path and body.

    It gives a status, a body and perhaps headers, or None to close the connection.
    """

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers["Content-Length"]))
            if answered := answer(self.headers, self.path, body):
                status, text, *own_headers = answered
                self.send_response(status)
                for name, value in (own_headers[0] if own_headers else USUAL_HEADERS).items():
                    self.send_header(name, value)
                self.end_headers()
                self.wfile.write(text.encode())

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def form_of(body):
    return dict(parse_qsl(body.decode()))


def forwarded(url, form):
    answer = requests.post(url, form)
    return answer.status_code, answer.text, {"Content-Type": "application/json"}


def thanos_frontend(url):
    """Rounds a range query's start and end down to its step, as Thanos does by default."""

    def answer(_, path, body):
        form = form_of(body)
        for key in ("start", "end") if "step" in form else ():
            form[key] = int(form[key]) // int(form["step"]) * int(form["step"])
        return forwarded(url + path, form)

    return gateway(answer)


def google_frontend(url, refused):
    """Refuses parameters that are not Prometheus's own, and adds each to `refused`."""

    def answer(_, path, body):
        known = {"query", "timeout", *(("start", "end", "step") if "range" in path else ["time"])}
        if unknown := sorted(form_of(body).keys() - known):
            refused.append(unknown[0])
            message = f'Invalid JSON payload received. Unknown name "{unknown[0]}".'
            error = {"code": 400, "message": message, "status": "INVALID_ARGUMENT"}
            return 400, json.dumps({"error": error}), {"Content-Type": "application/json"}
        return forwarded(url + path, form_of(body))

    return gateway(answer)
