"""The application behind plans.toml. It keeps the keys, and serves the API.

It trusts X-Consumer, so only the gateway may be able to reach it.
"""

import hashlib
import json
import os
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import quote

PORT = int(os.environ.get("PORT", "3000"))
ADMIN = os.environ.get("ADMIN", "127.0.0.1:9090")


def digest(key: str) -> str:
    return hashlib.sha256(key.encode()).hexdigest()


# In place of a database: each key's digest, with its consumer and plan.
KEYS = {
    digest("free-key-1"): ("hobbyist", "free"),
    digest("pro-key-1"): ("acme", "pro"),
    digest("pro-key-2"): ("initech", "pro"),
}


def drop_from_cache(consumer: str) -> bool:
    """Has the gateway ask about its keys again. Says whether it will."""
    path = "/api/v1/auth/app/consumers/" + quote(consumer, safe="")
    gateway = HTTPConnection(ADMIN, timeout=5)
    try:
        gateway.request("DELETE", path)
        return gateway.getresponse().status == 200
    except OSError:
        return False
    finally:
        gateway.close()


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self) -> None:
        if self.path == "/internal/whoami":
            self.whoami()
        else:
            consumer, plan = self.headers["X-Consumer"], self.headers["X-Plan"]
            self.answer(200, {"hello": consumer, "plan": plan})

    def do_DELETE(self) -> None:
        if self.path != "/key":
            self.answer(404, {"error": "Not Found"})
            return
        # In this order, or the gateway could ask in between and cache a yes.
        KEYS.pop(self.key_digest(), None)
        at_once = drop_from_cache(self.headers["X-Consumer"])
        self.answer(200, {"revoked": True, "at_once": at_once})

    def whoami(self) -> None:
        owner = KEYS.get(self.key_digest())
        if owner is None:
            challenge = {"WWW-Authenticate": "Bearer"}
            self.answer(401, {"error": "This key is not known"}, challenge)
        else:
            self.answer(200, {}, {"X-Consumer": owner[0], "X-Plan": owner[1]})

    def key_digest(self) -> str:
        """The gateway has refused any request with two different keys."""
        words = self.headers.get("Authorization", "").split()
        if words and words[0].lower() == "bearer":
            del words[0]
        key = " ".join(words) or self.headers.get("X-Api-Key", "")
        return digest(key.strip())

    def answer(
        self, status: int, body: object, headers: dict[str, str] | None = None
    ) -> None:
        text = json.dumps(body).encode() + b"\n"
        self.send_response(status)
        for name, value in (headers or {}).items():
            self.send_header(name, value)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(text)))
        # No body is read, and one must not be taken for the next request.
        length = self.headers.get("Content-Length", "0")
        if length != "0" or "Transfer-Encoding" in self.headers:
            self.send_header("Connection", "close")
        self.end_headers()
        self.wfile.write(text)


class Server(ThreadingHTTPServer):
    request_queue_size = 128


if __name__ == "__main__":
    with Server(("127.0.0.1", PORT), Handler) as server:
        print(f"serving http://127.0.0.1:{server.server_port}", flush=True)
        server.serve_forever()
