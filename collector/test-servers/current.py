#!/usr/bin/env python3
"""Puts ClickHouse's current engine, from `chdb-core`, behind HTTP on loopback until its input ends.

Its first line of output is its URL. Of ClickHouse's HTTP interface it has what spanwire uses: a
query in the body, or an INSERT in `query` with its rows in the body, and settings as parameters.
It asks for no password.
"""

import os
import shutil
import signal
import sys
import tempfile
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit

import chdb

# These belong to the HTTP interface, and are no settings. Replies here are always buffered.
NOT_SETTINGS = {"query", "query_id", "database", "default_format", "wait_end_of_query"}
FOLDER = tempfile.mkdtemp(prefix="spanwire-chdb-")
# Sessions that are free, by their database and settings.
idle: dict[tuple[str, ...], list] = {}


def run(parameters: dict[str, str], body: bytes) -> bytes:
    setup = [f"SET {key} = '{value}'" for key, value in parameters.items() if key not in NOT_SETTINGS]
    setup.append(f"USE `{parameters.get('database', 'default')}`")
    sessions = idle.setdefault(tuple(setup), [])
    try:
        session = sessions.pop()
    except IndexError:
        session = chdb.connect(f"{FOLDER}/data")
        for statement in setup:
            session.query(statement)
    try:
        if "query" not in parameters:
            form = parameters.get("default_format", "TabSeparated")
            return session.query(body.decode(), form).bytes()
        insert, form = parameters["query"].rsplit(" FORMAT ", 1)
        with open(os.memfd_create("rows"), "wb") as rows:
            rows.write(body)
            rows.flush()
            session.query(f"{insert} FROM INFILE '/proc/self/fd/{rows.fileno()}' FORMAT {form}")
        return b""
    finally:
        sessions.append(session)


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self) -> None:
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        try:
            status, reply = 200, run(dict(parse_qsl(urlsplit(self.path).query)), body)
        except Exception as error:
            status, reply = 500, str(error).encode()
        self.send_response(status)
        self.send_header("Content-Length", str(len(reply)))
        self.end_headers()
        self.wfile.write(reply)

    def log_message(self, *_: object) -> None:
        pass


class Server(ThreadingHTTPServer):
    request_queue_size = 128


def main() -> None:
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    try:
        run({}, b"SELECT 1")
        server = Server(("127.0.0.1", 0), Handler)
        threading.Thread(target=server.serve_forever, daemon=True).start()
        print(f"http://127.0.0.1:{server.server_port}", flush=True)
        sys.stdin.read()
    finally:
        shutil.rmtree(FOLDER, ignore_errors=True)
    # The engine would first wait for its merges.
    os._exit(0)


if __name__ == "__main__":
    main()
