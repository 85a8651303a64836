"""Starts a model's server on loopback, and asks it things."""

from __future__ import annotations

import contextlib
import http.client
import json
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any


@dataclass(frozen=True)
class Served:
    port: int
    pid: int

    def connect(self) -> http.client.HTTPConnection:
        return http.client.HTTPConnection("127.0.0.1", self.port, timeout=600)

    def send(self, **fields: object) -> http.client.HTTPConnection:
        connection = self.connect()
        connection.request(
            "POST", "/v1/chat/completions" if "messages" in fields else "/v1/completions", json.dumps(fields)
        )
        return connection

    def ask(self, **fields: object) -> Any:
        with contextlib.closing(self.send(**fields)) as connection:
            answer = json.load(connection.getresponse())
        if "error" in answer:
            raise RuntimeError(answer["error"]["message"])
        return answer


@contextlib.contextmanager
def serving(program: Path, *flags: object, environment: Mapping[str, str] | None = None) -> Iterator[Served]:
    """Exits unless the server ends well, which under a sanitizer means that it found nothing."""
    with tempfile.NamedTemporaryFile() as log:
        process = subprocess.Popen([program, "serve", "--port", "0", *map(str, flags)], stderr=log, env=environment)
        try:
            while not (found := re.search(r"listening on .*:(\d+)\n", Path(log.name).read_text())):
                if process.poll() is not None:
                    sys.exit(Path(log.name).read_text())
                time.sleep(0.02)
            yield Served(int(found[1]), process.pid)
        finally:
            process.terminate()
        if process.wait():
            sys.exit(re.sub(r".* route=.*\n", "", Path(log.name).read_text())[:8000])
