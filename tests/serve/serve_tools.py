"""A running server, and ways to be its client."""

import http.client
import json
import queue
import random
import re
import signal
import socket
import subprocess
import threading
import time

import openai
from executables import cpu

PATIENCE = 60  # seconds; only a failing test waits so long
CHAT, COMPLETE = "/v1/chat/completions", "/v1/completions"
RESPONSES, MESSAGES = "/v1/responses", "/v1/messages"
ENDLESS = dict(prompt="[ever]", max_tokens=1 << 17)  # for the parrot


def user(text):
    return [{"role": "user", "content": text}]


def tokens(seed, count):
    return random.Random(seed).choices(range(1, 300), k=count)


def head(length, method="POST", path=COMPLETE, **headers):
    lines = [f"{name}: {value}" for name, value in ({"Host": "localhost", "Content-Length": length} | headers).items()]
    return "\r\n".join([f"{method} {path} HTTP/1.1", *lines, "", ""]).encode()


def read_response(connection):
    """Returns the status and the body."""
    with http.client.HTTPResponse(connection) as response:
        response.begin()
        return response.status, response.read()


def wait_until(condition):
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


class Server:
    """On a free port of loopback. Leaving the `with` drains it, and it must then exit with 0."""

    def __init__(self, executable, *flags, device=None, key=None, variables=None):
        device, self.key = device or cpu(), key
        command = [executable.path, "serve", "--port", 0, "--device", device.kind, "--threads", 1, *flags]
        environment = {**device.environment, **(variables or {})}
        self.process = subprocess.Popen(list(map(str, command)), stderr=subprocess.PIPE, env=environment, text=True)
        self.log, ports = [], queue.Queue()
        self.reader = threading.Thread(target=self.read_log, args=[ports], daemon=True)
        self.reader.start()
        self.port = ports.get(timeout=PATIENCE)
        assert self.port, "".join(self.log)
        self.url = f"http://127.0.0.1:{self.port}"
        direct = openai.DefaultHttpxClient(trust_env=False)
        self.client = openai.OpenAI(base_url=f"{self.url}/v1", api_key=key or "none", max_retries=0, http_client=direct)
        self.name = self.client.models.list().data[0].id

    def read_log(self, ports):
        for line in self.process.stderr:
            self.log.append(line)
            if found := re.search(r"listening on http://127\.0\.0\.1:(\d+)$", line):
                ports.put(int(found[1]))
        ports.put(None)

    def __enter__(self):
        return self

    def __exit__(self, *failure):
        self.client.close()
        self.process.send_signal(signal.SIGTERM)
        try:
            status = self.process.wait(PATIENCE)
        finally:
            self.process.kill()
        self.reader.join()
        assert status == 0, "".join(self.log[-80:])

    def complete(self, prompt, **fields):
        return self.client.completions.create(prompt=prompt, **{"model": self.name, "temperature": 0} | fields)

    def text(self, prompt, **fields):
        return self.complete(prompt, **fields).choices[0].text

    def chat(self, messages, **fields):
        return self.client.chat.completions.create(messages=messages, **{"model": self.name, "temperature": 0} | fields)

    def fetch(self, path, body=None, method=None, **headers):
        """Returns the status and the body. A `body` that is no bytes goes as JSON."""
        data = body if body is None or isinstance(body, bytes) else json.dumps(body).encode()
        headers = ({"Authorization": f"Bearer {self.key}"} if self.key else {}) | headers
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=PATIENCE)
        try:
            connection.request(method or ("GET" if data is None else "POST"), path, data, headers)
            response = connection.getresponse()
            return response.status, response.read()
        finally:
            connection.close()

    def refusal(self, path, body=None, **options):
        """Returns the status and the error, which has OpenAI's shape."""
        status, text = self.fetch(path, body, **options)
        error = json.loads(text)["error"]
        assert status >= 400 and set(error) == {"message", "type", "param", "code"}
        return status, error

    def post(self, path, **body):
        status, text = self.fetch(path, body)
        assert status == 200, text
        return json.loads(text)

    def events(self, path, **body):
        """The data of a stream whose events are named after their types."""
        status, text = self.fetch(path, body | {"stream": True})
        found = re.findall(r"event: (.+)\ndata: (.+)\n\n", text.decode())
        assert status == 200 and "".join(f"event: {name}\ndata: {data}\n\n" for name, data in found) == text.decode()
        assert all(json.loads(data)["type"] == name for name, data in found)
        return [json.loads(data) for _, data in found]

    def metric(self, name):
        found = re.search(rf"^ingot_{re.escape(name)} (\S+)$", self.fetch("/metrics")[1].decode(), re.MULTILINE)
        return float(found[1]) if found else 0

    def connect(self, source="127.0.0.1"):
        return socket.create_connection(("127.0.0.1", self.port), PATIENCE, (source, 0))

    def send(self, source="127.0.0.1", key=None, **fields):
        """Asks for a completion, and returns the socket without reading from it."""
        body, connection = json.dumps({"temperature": 0} | fields).encode(), self.connect(source)
        connection.sendall(head(len(body), Connection="close", Authorization=f"Bearer {key or self.key}") + body)
        return connection


def exact(completion):
    """What must not depend on load or reuse. Nine digits of a log-probability keep every bit."""
    return [(choice.text, choice.logprobs.token_logprobs) for choice in completion.choices]


def cached(completion):
    return completion.usage.prompt_tokens_details.cached_tokens


def steering(server):
    """Fields that keep the parrot short where it has no script: it opens JSON or a call if it may.

    Its end has a logit of 32. The biases stay far below that, since one client drops the temperature.
    """
    ids = [server.post("/tokenize", prompt=text)["tokens"][0] for text in ("{", "<tool_call>")]
    return dict(logit_bias=dict(zip(map(str, ids), (20, 11), strict=True)), temperature=0.1)
