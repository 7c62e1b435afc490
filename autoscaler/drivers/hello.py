"""A web server that says which node it is. Configurations name it as a `process` driver's node."""

import os
import sys
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class Greeter(BaseHTTPRequestHandler):
    def do_GET(self) -> None:
        name, host = os.environ["AUTOSCALER_NODE_NAME"], os.environ["AUTOSCALER_HOST"]
        self.send_response(200)
        self.send_header("Content-Type", "text/plain; charset=utf-8")
        self.end_headers()
        self.wfile.write(f"Hello from {name} on {host}\n".encode())


if __name__ == "__main__":
    ThreadingHTTPServer(("127.0.0.1", int(sys.argv[1])), Greeter).serve_forever()
