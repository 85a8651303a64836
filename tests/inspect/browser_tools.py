"""Headless Chromium, driven over the pipes of its DevTools protocol."""

import base64
import fcntl
import json
import os
import select
import shutil
import subprocess

import pytest

FLAGS = [
    "--headless",
    "--remote-debugging-pipe",
    "--no-sandbox",  # it needs namespaces that containers lack, and the pages are the tests' own
    "--disable-gpu",
    "--disable-dev-shm-usage",
    "--no-first-run",
    "--hide-scrollbars",
    "--disable-extensions",
    "--disable-background-networking",
    "--disable-component-update",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    "--no-proxy-server",
]


class Browser:
    def __init__(self, program, profile):
        (theirs_in, self.commands), (self.replies, theirs_out) = os.pipe(), os.pipe()

        def as_3_and_4():
            moved = [fcntl.fcntl(end, fcntl.F_DUPFD_CLOEXEC, 10) for end in (theirs_in, theirs_out)]
            for number, end in enumerate(moved, start=3):
                os.dup2(end, number)

        self.process = subprocess.Popen(
            [program, *FLAGS, f"--user-data-dir={profile}", "about:blank"],
            preexec_fn=as_3_and_4,
            close_fds=False,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
        )
        os.close(theirs_in)
        os.close(theirs_out)
        self.unread, self.events, self.sent, self.session = b"", [], 0, {}
        target = self.call("Target.createTarget", url="about:blank")["targetId"]
        self.session = self.call("Target.attachToTarget", targetId=target, flatten=True)
        for domain in ("Page", "Runtime", "Log", "Network"):
            self.call(f"{domain}.enable")

    def close(self):
        self.session = {}
        self.call("Browser.close")
        self.process.wait(60)
        os.close(self.commands)
        os.close(self.replies)

    def receive(self):
        while b"\0" not in self.unread:
            assert select.select([self.replies], [], [], 120)[0], "the browser does not answer"
            more = os.read(self.replies, 1 << 20)
            assert more, "the browser has ended"
            self.unread += more
        message, self.unread = self.unread.split(b"\0", 1)
        message = json.loads(message)
        if message.get("method") == "Page.javascriptDialogOpening":  # which would stop the page until it is answered
            self.send("Page.handleJavaScriptDialog", accept=False)
        return message

    def send(self, method, **parameters):
        self.sent += 1
        command = {"id": self.sent, "method": method, "params": parameters} | self.session
        os.write(self.commands, json.dumps(command).encode() + b"\0")
        return self.sent

    def call(self, method, **parameters):
        number = self.send(method, **parameters)
        while (message := self.receive()).get("id") != number:
            self.events.append(message)
        assert "error" not in message, message
        return message["result"]

    def seen(self, *methods):
        return [event["params"] for event in self.events if event.get("method") in methods]

    def open(self, page, scheme="light", width=1500):
        """`page` is a path, or a URL on loopback."""
        self.call("Emulation.setDeviceMetricsOverride", width=width, height=1000, deviceScaleFactor=1, mobile=False)
        self.call("Emulation.setEmulatedMedia", features=[{"name": "prefers-color-scheme", "value": scheme}])
        self.events.clear()
        self.call("Page.navigate", url=page if isinstance(page, str) else page.as_uri())
        while not self.seen("Page.loadEventFired"):
            self.events.append(self.receive())

    def evaluate(self, expression):
        result = self.call("Runtime.evaluate", expression=expression, returnByValue=True)
        assert "exceptionDetails" not in result, result
        return result["result"].get("value")

    def texts(self, selector):
        return self.evaluate(f"[...document.querySelectorAll({json.dumps(selector)})].map(e => e.textContent)")

    def text(self, selector):
        (text,) = self.texts(selector)
        return text

    def click(self, selector):
        """With the mouse, so that it fails if the element is hidden or covered."""
        box = self.evaluate(
            f"{{const e = document.querySelector({json.dumps(selector)}); e.scrollIntoView({{block: 'center'}});"
            "e.getBoundingClientRect().toJSON()}"
        )
        x, y = box["x"] + box["width"] / 2, box["y"] + box["height"] / 2
        for kind in ("mousePressed", "mouseReleased"):
            self.call("Input.dispatchMouseEvent", type=kind, x=x, y=y, button="left", clickCount=1)

    def problems(self):
        """All that has reached the console since the page was opened."""
        self.evaluate("0")
        return self.seen("Runtime.exceptionThrown", "Runtime.consoleAPICalled", "Log.entryAdded")

    def requests(self):
        urls = [event["request"]["url"] for event in self.seen("Network.requestWillBeSent")]
        return [url for url in urls if not url.startswith("data:")]

    def screenshot(self, path):
        self.evaluate("scrollTo(0, 0)")
        clip = self.call("Page.getLayoutMetrics")["cssContentSize"] | {"scale": 1}
        picture = self.call("Page.captureScreenshot", captureBeyondViewport=True, clip=clip)
        path.write_bytes(base64.b64decode(picture["data"]))


@pytest.fixture(scope="session")
def browser(tmp_path_factory):
    program = shutil.which("chromium") or shutil.which("google-chrome")
    if not program or program.startswith("/snap/"):  # a snap cannot read the tests' folders
        pytest.skip("needs Chromium, and not as a snap")
    started = Browser(program, tmp_path_factory.mktemp("profile"))
    yield started
    started.close()
