"""The built proxy, with upstreams whose behaviour a test can change, and traffic through it."""

import http.client
import json
import os
import shutil
import socket
import sqlite3
import subprocess
import tempfile
import threading
import time
import unittest
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

BINARY = Path(os.environ["RESTRAINT"]).resolve()
ROOT = Path(__file__).resolve().parents[4]
TOKEN = "sesame"
# For what should come at once. It is long, because the machine may be busy.
PATIENCE = 30


def eventually(what, look):
    limit = time.monotonic() + PATIENCE
    while not (found := look()):
        assert time.monotonic() < limit, f"never saw {what}"
        time.sleep(0.05)
    return found


def send(address, path, body=None, headers={}, timeout=PATIENCE):
    """Returns the status and the body."""
    connection = http.client.HTTPConnection(address, timeout=timeout)
    try:
        connection.request("POST" if body else "GET", path, body, headers)
        response = connection.getresponse()
        return response.status, response.read()
    finally:
        connection.close()


class Upstream(ThreadingHTTPServer):
    """Answers after `delay` seconds, with what `status` gives for the path. It keeps POSTed bodies."""

    request_queue_size = 128

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.status, self.delay, self.posted = lambda path: 200, 0, []
        threading.Thread(target=self.serve_forever, args=[0.05], daemon=True).start()

    def handle_error(self, *_):
        """The proxy closes a connection whose request it has given up."""


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_GET(self):
        time.sleep(self.server.delay)
        self.send_response(self.server.status(self.path))
        self.send_header("content-length", "0")
        self.end_headers()

    def do_POST(self):
        self.server.posted.append(self.rfile.read(int(self.headers["content-length"])))
        self.do_GET()

    def log_message(self, *_):
        pass


class Proxy:
    def __init__(self, settings, folder):
        file = Path(tempfile.mkdtemp(dir=folder)) / "proxy.toml"
        file.write_text(f"admin = '127.0.0.1:0'\nadmin_token = '{TOKEN}'\nworkers = 1\n{settings}")
        command = [BINARY, "proxy", "--config", file]
        self.process = subprocess.Popen(command, stderr=subprocess.PIPE, text=True)
        self.listeners, lines = [], []
        for line in self.process.stderr:
            lines.append(line)
            if "proxy listening on" in line:
                self.listeners.append(line.split()[-1])
            if "admin listening on" in line:
                self.admin = line.split()[-1]
                break
        else:
            raise AssertionError("".join(lines))
        threading.Thread(target=self.process.stderr.read, daemon=True).start()

    def get(self, path):
        return json.loads(send(self.admin, path)[1])

    def change(self, path, **body):
        status, reply = send(self.admin, path, json.dumps(body), {"authorization": f"Bearer {TOKEN}"})
        assert status == 200, reply

    def stop(self):
        self.process.kill()
        self.process.wait()
        self.process.stderr.close()


def routed(dependencies):
    """Settings with one listener, on which /NAME leads to each dependency. `dependencies` has the
    upstreams' URLs of each, and then any further keys."""
    text = "[[listener]]\nlisten = '127.0.0.1:0'\n"
    for name, (urls, *keys) in dependencies.items():
        text += f"[dependency.'{name}']\nupstreams = {urls}\n" + "".join(f"{key}\n" for key in keys)
        text += f"[[listener.route]]\npath = '/{name}'\ndependency = '{name}'\n"
    return text


class Stage(unittest.TestCase):
    """Whatever a test starts here is stopped when it ends."""

    def setUp(self):
        self.folder = Path(self.enterContext(tempfile.TemporaryDirectory()))

    def upstream(self):
        upstream = Upstream()
        self.addCleanup(upstream.server_close)
        self.addCleanup(upstream.shutdown)
        return upstream

    def dead_address(self):
        """One on which connections are refused, and which nobody else can take."""
        reserved = self.enterContext(socket.socket())
        reserved.bind(("127.0.0.1", 0))
        return "127.0.0.1:%d" % reserved.getsockname()[1]

    def proxy(self, settings):
        proxy = Proxy(settings, self.folder)
        self.addCleanup(proxy.stop)
        return proxy

    def traffic(self, proxy, *paths, clients=2):
        """Each client asks for one path, up to 10 times a second."""
        over = threading.Event()
        self.addCleanup(over.set)

        def client(path):
            while not over.wait(0.1):
                try:
                    send(proxy.listeners[0], path)
                except (OSError, http.client.HTTPException):
                    pass

        for path in paths * clients:
            threading.Thread(target=client, args=[path], daemon=True).start()

    def store(self, run_id):
        """A store of durable runs, in which this one's write is in doubt."""
        path = self.folder / "the runs.db"
        shutil.copy(ROOT / "crates/restraint-durable/src/tests/version-1.sqlite", path)
        db = sqlite3.connect(path)
        with db:
            db.execute("DELETE FROM restraint_runs WHERE json_extract(record, '$.exit.advice') IS NOT 'reconcile'")
            db.execute("UPDATE restraint_runs SET id = ?1, record = json_set(record, '$.id', ?1)", [run_id])
        db.close()
        return path
