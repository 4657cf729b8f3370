"""An origin on every address of its network namespace, which prints each thing that reaches it.

It takes TLS on 443, plain HTTP on 80 and 8080, and datagrams on 53 and 443.
"""

import socket
import ssl
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class Notes(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def answer(self) -> None:
        self.rfile.read(int(self.headers.get("Content-Length", 0)))
        print(self.command, self.path, self.headers["Authorization"], flush=True)
        # Somebody else changes this one after every read.
        has_moved = self.path == "/notes/busy" and "If-Match" in self.headers
        body = b'{"text":"Hello","owner":"ada"}'
        self.send_response(412 if has_moved else 200)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.send_header("ETag", '"1"')
        self.end_headers()
        self.wfile.write(body)

    do_GET = do_PUT = do_DELETE = answer

    def log_message(self, format: str, *args: object) -> None:
        pass


class Server(ThreadingHTTPServer):
    address_family = socket.AF_INET6

    def server_bind(self) -> None:
        """The usual one looks up the machine's name."""
        self.socket.bind(self.server_address)


def echo(listener: socket.socket) -> None:
    while True:
        data, sender = listener.recvfrom(2048)
        print("datagram", flush=True)
        listener.sendto(data, sender)


context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
context.load_cert_chain(*sys.argv[1:3])
for port in [80, 443, 8080]:
    server = Server(("::", port), Notes)
    if port == 443:
        server.socket = context.wrap_socket(server.socket, server_side=True, do_handshake_on_connect=False)
    threading.Thread(target=server.serve_forever).start()
for port in [53, 443]:
    listener = socket.socket(socket.AF_INET6, socket.SOCK_DGRAM)
    listener.bind(("::", port))
    threading.Thread(target=echo, args=[listener]).start()
print("ready", flush=True)
