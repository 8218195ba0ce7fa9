"""Servers for the tests, all on a free port of the loopback interface."""

import contextlib
import json
import os
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import httpx

from safebo import Study
from safebo.web.app import create_app
from safebo.web.guards import Access
from safebo.web.server import address_of, listen, new_server
from safebo.web.watcher import Watcher

TOKEN = "a-token-for-the-tests"


def client_of(address, **options):
    return httpx.Client(base_url=address, timeout=120, trust_env=False, verify=False, **options)


@contextlib.contextmanager
def serving(path, port=0, **access):
    """A real server in this process, which shares its compiled code. Its watcher is a thread."""
    watcher = Watcher(lambda: Study.load(path), lambda: ThreadPoolExecutor(1))
    server = new_server(create_app(Study.load(path)._service, watcher, Access(**access)))
    with listen("127.0.0.1", port) as listener, contextlib.closing(watcher):
        address = address_of(listener)
        thread = threading.Thread(target=server.run, args=([listener],))
        thread.start()
        try:
            with client_of(address) as client:
                client.get("/")  # A server that is stopped before it has started leaves its socket open.
                yield client
        finally:
            server.should_exit = True
            thread.join()


@contextlib.contextmanager
def command_serving(path, *options, port=0, token=""):
    """The `safebo serve` command: its process and its address."""
    command = [sys.executable, "-m", "safebo", "serve", str(path), "--port", str(port), "--json", *options]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, env=os.environ | {"SAFEBO_TOKEN": token}, **pipes) as process:
        try:
            line = process.stdout.readline()
            assert line, process.stderr.read()
            yield process, json.loads(line)["url"]
        finally:
            process.kill()
