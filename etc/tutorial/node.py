"""Runs one node of the tutorial: a web server that can answer ten requests a second.

Usage: node.py PORT

It works on one request at a time, for a tenth of a second, as if it waited for a database.
`/busy` gives the seconds that it has worked so far.
"""

import os
import sys
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

WORK_SECONDS = 0.1
# A request that has queued for this long is refused.
QUEUE_SECONDS = 0.5


class Handler(BaseHTTPRequestHandler):
    working = threading.Lock()
    busy_seconds = 0.0

    def do_GET(self) -> None:
        if self.path == "/busy":
            self.answer(200, str(Handler.busy_seconds))
        elif self.working.acquire(timeout=QUEUE_SECONDS):
            started = time.monotonic()
            time.sleep(WORK_SECONDS)
            Handler.busy_seconds += time.monotonic() - started
            self.working.release()
            self.answer(200, f"Hello from {os.environ['AUTOSCALER_NODE_NAME']}")
        else:
            self.answer(503, "Too busy")

    def answer(self, status: int, text: str) -> None:
        self.send_response(status)
        self.end_headers()
        self.wfile.write(f"{text}\n".encode())


if __name__ == "__main__":
    ThreadingHTTPServer(("127.0.0.1", int(sys.argv[1])), Handler).serve_forever()
