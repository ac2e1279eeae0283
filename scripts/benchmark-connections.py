#!/usr/bin/env python3
"""Times a cold `stackcheck fix` over a slow network, and counts its connections and requests.

A loopback server relays the real index, and adds 50 ms to each new connection and to each request.
FOLDER is the one that tests/corpus/run.py has filled. It needs uv, the network and an idle machine.
"""

from __future__ import annotations

import argparse
import json
import re
import shutil
import statistics
import sys
import tempfile
import time
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from threading import Thread
from urllib.error import HTTPError
from urllib.parse import urljoin, urlsplit
from urllib.request import Request, urlopen

from benchmark import once

DELAY_SECONDS = 0.05
RUNS = 3
REQUEST_HEADERS = ("Accept", "Range")
RESPONSE_HEADERS = ("Content-Type", "Content-Range", "Accept-Ranges")


@dataclass
class Connection:
    is_uvs: bool = False
    requests: int = 0


class Relay(ThreadingHTTPServer):
    """Serves the paths of the index's own host, and `/https/HOST/PATH` for the others."""

    request_queue_size = 128

    def __init__(self, index: str) -> None:
        super().__init__(("127.0.0.1", 0), Handler)
        self.index = index
        self.origin = f"http://127.0.0.1:{self.server_port}"
        self.connections: list[Connection] = []


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: Relay

    def handle(self) -> None:
        self.counted = Connection()
        self.server.connections.append(self.counted)
        time.sleep(DELAY_SECONDS)
        try:
            super().handle()
        except ConnectionError:
            # A client hangs up once it has read as much of a wheel as it needs.
            return

    def do_GET(self) -> None:
        self.counted.requests += 1
        self.counted.is_uvs = self.headers.get("User-Agent", "").startswith("uv/")
        time.sleep(DELAY_SECONDS)
        url = urljoin(self.server.index, re.sub("^/(https?)/", r"\1://", self.path))
        headers = {name: self.headers[name] for name in REQUEST_HEADERS if name in self.headers}
        try:
            response = urlopen(Request(url, headers=headers, method=self.command))
        except HTTPError as refusal:
            response = refusal
        with response:
            self.send_response(response.status)
            for name in filter(response.headers.get, RESPONSE_HEADERS):
                self.send_header(name, response.headers[name])
            page, length = b"", response.headers.get("Content-Length")
            if not re.search(r"\.(whl|metadata|gz|zip)$", urlsplit(url).path) or length is None:
                relayed = self.server.origin.encode() + rb"/\1/"
                page = re.sub(rb'(?<=")(https?)://', relayed, response.read())
                length = len(page)
            self.send_header("Content-Length", str(length))
            self.end_headers()
            self.wfile.write(page)
            shutil.copyfileobj(response, self.wfile)

    do_HEAD = do_GET

    def log_message(self, format: str, *args: object) -> None:
        pass


def measure(command: list[object], index: str) -> str:
    times = []
    for _ in range(RUNS):
        with Relay(index) as relay, tempfile.TemporaryDirectory() as scratch:
            Thread(target=relay.serve_forever, daemon=True).start()
            variables = {
                "STACKCHECK_CACHE_DIR": f"{scratch}/own",
                "UV_CACHE_DIR": f"{scratch}/uv",
                "UV_DEFAULT_INDEX": relay.origin + urlsplit(index).path,
            }
            report = Path(scratch, "report.json")
            times.append(once([*command, "--format=json", "--output", report], variables).seconds)
            plan = json.loads(report.read_text())["plan"]
            relay.shutdown()
    figures = [f"{statistics.median(times):.1f} s", f"changes: {len(plan['changes'])}"]
    for client, is_uvs in [("stackcheck", False), ("uv", True)]:
        requests = [it.requests for it in relay.connections if it.is_uvs == is_uvs]
        figures.append(f"{client}: {sum(requests)} requests on {len(requests)} connections")
    return "; ".join(figures)


def main() -> int:
    built = Path(__file__).resolve().parents[1] / "target/release/stackcheck"
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("index", help="the URL of PyPI's simple index, or of a mirror")
    parser.add_argument("--stackcheck", type=Path, default=built)
    options = parser.parse_args()
    fix = [options.stackcheck, "fix", options.folder / "sgl-kernel-on-torch-2-10", "--no-host"]
    print("a plan:", measure(fix, options.index), flush=True)
    print("with --keep torch:", measure([*fix, "--keep", "torch"], options.index))
    return 0


if __name__ == "__main__":
    sys.exit(main())
