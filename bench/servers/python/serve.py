"""What the servers share. Each is run as: python3 FILE COUNT WINDOW_MS KEY_HEADER"""

import os
import socketserver
import sys
import threading
from wsgiref import simple_server

COUNT = int(sys.argv[1])
WINDOW_SECONDS = int(sys.argv[2]) / 1000
KEY_HEADER = sys.argv[3]


class Server(socketserver.ThreadingMixIn, simple_server.WSGIServer):
    # A burst overflows the default of 5, and each dropped connection waits a second.
    request_queue_size = 1024


class QuietHandler(simple_server.WSGIRequestHandler):
    def log_request(self, *args):
        pass


def serve(app):
    """Serves a WSGI application on a free port of loopback, and prints the address."""
    lock = threading.Lock()

    # Both limiters read their log and then write it, with no lock between. Requests
    # that overlapped would get past the limit, and a client could beat the ideal.
    def one_at_a_time(environ, start_response):
        with lock:
            return app(environ, start_response)

    server = simple_server.make_server("127.0.0.1", 0, one_at_a_time, Server, QuietHandler)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    print(f"http://127.0.0.1:{server.server_port}", flush=True)

    # Standard input ends when the parent does, however that happens.
    sys.stdin.read()
    os._exit(0)
