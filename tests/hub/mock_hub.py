"""A Hugging Face hub on loopback, with switches for the ways in which a real one misbehaves."""

import hashlib
import json
import ssl
import threading
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote

REPOSITORY = "acme/tiny"
COMMIT = "1" * 40
LARGE = ".safetensors", ".gguf"


def etag_of(name: str, content: bytes) -> str:
    """As on the real hub: large files go by their SHA-256, small ones by their git object id."""
    if name.endswith(LARGE):
        return hashlib.sha256(content).hexdigest()
    return hashlib.sha1(b"blob %d\0" % len(content) + content).hexdigest()


@dataclass
class Request:
    method: str
    path: str
    headers: dict[str, str]  # names in lower case

    @property
    def file(self) -> str:
        return unquote(self.path.partition("/resolve/")[2].partition("/")[2])


@dataclass
class Answer:
    status: int
    headers: dict[str, str] = field(default_factory=dict)
    body: bytes = b""
    drop_after: int | None = None  # bytes of the body, after which the connection closes
    announce_size: bool = True


class Handler(BaseHTTPRequestHandler):
    server: "MockHub"
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def respond(self) -> None:
        request = Request(self.command, self.path, {name.lower(): value for name, value in self.headers.items()})
        self.server.requests.append(request)
        answer = self.server.answer(request)
        self.server.tamper(request, answer)
        self.send_response(answer.status)
        framing = {"Content-Length": str(len(answer.body))} if answer.announce_size else {"Connection": "close"}
        for name, value in (framing | answer.headers).items():
            self.send_header(name, value)
        self.close_connection |= answer.drop_after is not None
        with suppress(ConnectionError):
            self.end_headers()
            if self.command == "GET":
                self.wfile.write(answer.body[: answer.drop_after])

    do_GET = do_HEAD = respond

    def log_message(self, format: str, *args: object) -> None:
        pass


class MockHub(ThreadingHTTPServer):
    def __init__(self, files: dict[str, bytes], tls: ssl.SSLContext | None = None) -> None:
        super().__init__(("127.0.0.1", 0), Handler)
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True)
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self.server_port}"
        self.files = files  # of COMMIT
        self.commits = {COMMIT: files}
        self.refs = {"main": COMMIT}
        self.requests: list[Request] = []
        self.gate: str | None = None  # the token that opens the repository
        self.storage: MockHub | None = None  # where weights are redirected to
        self.tamper: Callable[[Request, Answer], None] = lambda request, answer: None
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def __exit__(self, *exception: object) -> None:
        self.shutdown()
        self.server_close()

    def downloads(self) -> list[str]:
        return [request.file for request in self.requests if request.method == "GET" and request.file]

    def answer(self, request: Request) -> Answer:
        lists = request.path.startswith("/api/models/")
        path = request.path.removeprefix("/api/models")[1:]
        repository, _, rest = path.partition("/revision/" if lists else "/resolve/")
        if repository != REPOSITORY:
            return Answer(401, {"X-Error-Message": "Invalid username or password."})
        if self.gate and request.headers.get("authorization") != f"Bearer {self.gate}":
            status = 403 if "authorization" in request.headers else 401
            return Answer(status, {"X-Error-Code": "GatedRepo", "WWW-Authenticate": 'Bearer realm="hub"'})
        revision = unquote(rest.partition("/")[0])
        commit = self.refs.get(revision, revision)
        if commit not in self.commits:
            return Answer(404, {"X-Error-Code": "RevisionNotFound"})
        if lists:
            siblings = [{"rfilename": name} for name in self.commits[commit]]
            return Answer(200, body=json.dumps({"sha": commit, "siblings": siblings}).encode())
        content = self.commits[commit].get(request.file)
        if content is None:
            return Answer(404, {"X-Error-Code": "EntryNotFound", "X-Repo-Commit": commit})

        etag = f'"{etag_of(request.file, content)}"'
        if self.storage and request.file.endswith(LARGE):
            description = {"X-Repo-Commit": commit, "X-Linked-Etag": etag, "X-Linked-Size": str(len(content))}
            return Answer(302, description | {"Location": self.storage.url + request.path}, b"Found. Redirecting")
        headers = {"X-Repo-Commit": commit, "ETag": etag}
        if "range" not in request.headers:
            return Answer(200, headers, content)
        start = int(request.headers["range"].removeprefix("bytes=").removesuffix("-"))
        headers["Content-Range"] = f"bytes {start}-{len(content) - 1}/{len(content)}"
        return Answer(206, headers, content[start:])
