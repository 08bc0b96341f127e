"""Drives headless Chromium through its DevTools pipe."""

import base64
import itertools
import json
import os
import shutil
import subprocess

_NAMES = ("chromium-headless-shell", "chromium", "chromium-browser", "google-chrome")
_FLAGS = (
    *("--headless", "--remote-debugging-pipe", "--disable-gpu", "--disable-quic"),
    *("--no-first-run", "--disable-background-networking", "--disable-component-update"),
    *("--disable-sync", "--disable-dev-shm-usage"),
)
# Chromium reads commands from descriptor 3, and answers on 4.
_WITH_PIPES = 'exec "$@" 3<&0 4>&1 </dev/null >&2'
_NO_DBUS = {"DBUS_SYSTEM_BUS_ADDRESS": "disabled:", "DBUS_SESSION_BUS_ADDRESS": "disabled:"}
# Plots are drawn once they have been laid out.
_TWO_FRAMES = "new Promise(done => requestAnimationFrame(() => requestAnimationFrame(done)))"


def find_chromium():
    return next(filter(None, map(shutil.which, _NAMES)), None)


class Browser:
    """Controls one tab. `problems` and `requests` are those since its page was opened."""

    def __init__(self, program, profile):
        flags = [*_FLAGS, f"--user-data-dir={profile}"]
        if os.geteuid() == 0:
            flags.append("--no-sandbox")
        self._process = subprocess.Popen(
            ["sh", "-c", _WITH_PIPES, "sh", program, *flags],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=os.environ | _NO_DBUS,
        )
        self._ids, self._unread, self._events, self._session = itertools.count(), b"", [], {}
        tab = self._call("Target.createTarget", url="about:blank")
        self._session = self._call("Target.attachToTarget", flatten=True, **tab)
        for domain in ("Page", "Runtime", "Log", "Network"):
            self._call(f"{domain}.enable")

    def close(self):
        """Closes the pipe, which ends Chromium, and waits for that."""
        self._process.communicate()

    def open(self, path, width=1280, scheme="light"):
        self._resize(width, 900)
        features = [{"name": "prefers-color-scheme", "value": scheme}]
        self._call("Emulation.setEmulatedMedia", features=features)
        self._events.clear()
        self._call("Page.navigate", url=path.as_uri())
        while not self._seen("Page.loadEventFired"):
            self._events.append(self._receive())
        self.evaluate(_TWO_FRAMES)

    @property
    def problems(self):
        """Lists exceptions, and the browser's complaints, such as of a breach of the page's
        policy.
        """
        return self._seen("Runtime.exceptionThrown") + self._seen("Log.entryAdded")

    @property
    def requests(self):
        return [event["request"]["url"] for event in self._seen("Network.requestWillBeSent")]

    def evaluate(self, expression):
        answer = self._call(
            "Runtime.evaluate", expression=expression, returnByValue=True, awaitPromise=True
        )
        assert "exceptionDetails" not in answer, answer
        return answer["result"].get("value")

    def each(self, selector, expression="node.textContent"):
        """Evaluates a JavaScript expression for each `node` that a CSS selector finds."""
        nodes = f"[...document.querySelectorAll({json.dumps(selector)})]"
        return self.evaluate(f"{nodes}.map(node => {expression})")

    def click(self, selector, text):
        at = self.each(selector).index(text)
        self.evaluate(f"document.querySelectorAll({json.dumps(selector)})[{at}].click()")
        self.evaluate(_TWO_FRAMES)

    def enter(self, selector, value):
        events = "['input', 'change'].map(name => node.dispatchEvent(new Event(name)))"
        assert self.each(selector, f"(node.value = {json.dumps(value)}, {events})")

    def screenshot(self):
        """Returns a PNG of the whole page."""
        self._resize(*self.evaluate("[innerWidth, document.documentElement.scrollHeight]"))
        self.evaluate(_TWO_FRAMES)
        return base64.b64decode(self._call("Page.captureScreenshot")["data"])

    def _resize(self, width, height):
        size = {"width": width, "height": height, "deviceScaleFactor": 1, "mobile": False}
        self._call("Emulation.setDeviceMetricsOverride", **size)

    def _seen(self, method):
        return [event["params"] for event in self._events if event.get("method") == method]

    def _call(self, method, **parameters):
        command = {"id": next(self._ids), "method": method, "params": parameters} | self._session
        self._process.stdin.write(json.dumps(command).encode() + b"\0")
        self._process.stdin.flush()
        while (message := self._receive()).get("id") != command["id"]:
            self._events.append(message)
        assert "error" not in message, message
        return message["result"]

    def _receive(self):
        while b"\0" not in self._unread:
            more = self._process.stdout.read1()
            assert more, "Chromium has ended"
            self._unread += more
        message, _, self._unread = self._unread.partition(b"\0")
        return json.loads(message)
