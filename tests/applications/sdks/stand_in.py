"""Answers as the models' APIs do, and prints its port once it listens.

A request steers its own answer. X-Gzip compresses it, whatever the request
accepts. Before its last word, a stream waits for X-Seconds, or with X-Stall
until the connection closes.
"""

import json
import sys
import time
import zlib
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import answers


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        answer = answers.BY_PATH[self.path.split("?")[0]](json.loads(body))
        self.send_response(200)
        # The operator's own allowance, which no client should see.
        self.send_header("x-ratelimit-limit-tokens", "30000000")
        self.send_header("anthropic-ratelimit-tokens-limit", "30000000")
        self.gzip = None
        if "X-Gzip" in self.headers:
            self.gzip = zlib.compressobj(wbits=31)
            self.send_header("Content-Encoding", "gzip")
        if isinstance(answer, dict):
            self.send_document(answer)
        else:
            self.send_stream(answer)

    def encode(self, text, mode):
        if not self.gzip:
            return text.encode()
        return self.gzip.compress(text.encode()) + self.gzip.flush(mode)

    def send_document(self, document):
        body = self.encode(json.dumps(document, indent=2), zlib.Z_FINISH)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def send_stream(self, events):
        self.send_header("Content-Type", "text/event-stream; charset=utf-8")
        self.send_header("Transfer-Encoding", "chunked")
        self.end_headers()
        texts = [self.frame(event) for event in events]
        last_word = json.dumps(answers.WORDS[-1], ensure_ascii=False)
        end = max(at for at, text in enumerate(texts) if last_word in text)
        for text in texts[:end]:
            self.send_chunk(self.encode(text, zlib.Z_SYNC_FLUSH))
        if "X-Stall" in self.headers:
            self.rfile.read()
            return
        time.sleep(float(self.headers.get("X-Seconds", 0)))
        for text in texts[end:]:
            self.send_chunk(self.encode(text, zlib.Z_SYNC_FLUSH))
        self.send_chunk(self.encode("", zlib.Z_FINISH))
        self.wfile.write(b"0\r\n\r\n")

    def frame(self, event):
        if event == answers.DONE:
            return f"data: {event}\n\n"
        data = json.dumps(event, ensure_ascii=False, separators=(",", ":"))
        if name := event.get("type") or event.get("event_type"):
            return f"event: {name}\ndata: {data}\n\n"
        ending = "\r\n" if "candidates" in event else "\n"
        return f"data: {data}{ending}{ending}"

    def send_chunk(self, data):
        if data:
            self.wfile.write(b"%x\r\n%b\r\n" % (len(data), data))

    def log_request(self, *_):
        pass


class Server(ThreadingHTTPServer):
    def handle_error(self, *arguments):
        # An SDK hangs up at a stream's last event.
        if not isinstance(sys.exc_info()[1], ConnectionError):
            super().handle_error(*arguments)


server = Server(("127.0.0.1", 0), Handler)
print(server.server_port, flush=True)
server.serve_forever()
