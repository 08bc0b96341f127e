"""Drives headless Chromium through its DevTools pipe, and Firefox through WebDriver BiDi.

Neither uses the network on its own account.
"""

import base64
import itertools
import json
import os
import shutil
import subprocess
from contextlib import ExitStack

from websockets.sync.client import connect

from support import wait_until

# Plots are drawn once they have been laid out.
_TWO_FRAMES = "new Promise(done => requestAnimationFrame(() => requestAnimationFrame(done)))"
_NO_DBUS = {"DBUS_SYSTEM_BUS_ADDRESS": "disabled:", "DBUS_SESSION_BUS_ADDRESS": "disabled:"}
_HEIGHT = 900


class Browser:
    """Controls one tab. `problems` and `requests` are those since its page was opened.

    `problems` are exceptions, and the browser's complaints, such as of a breach of the page's
    policy.
    """

    programs = ()

    def __init__(self):
        self._ids, self._events = itertools.count(), []

    @classmethod
    def find(cls):
        return next(filter(None, map(shutil.which, cls.programs)), None)

    def open(self, path, width=1280, scheme="light", fragment=""):
        self._set_scheme(scheme)
        self.resize(width, _HEIGHT)
        # An address that differs only in its fragment would not load the page again.
        self._navigate("about:blank")
        self._events.clear()
        self._navigate(path.as_uri() + fragment)
        self.settle()

    def settle(self):
        self.evaluate(_TWO_FRAMES)

    def each(self, selector, expression="node.textContent"):
        """Evaluates a JavaScript expression for each `node` that a CSS selector finds."""
        nodes = f"[...document.querySelectorAll({json.dumps(selector)})]"
        return self.evaluate(f"{nodes}.map(node => {expression})")

    def click(self, selector, text=None):
        """Clicks the node that has this text, or else the first."""
        at = 0 if text is None else self.each(selector).index(text)
        node = f"document.querySelectorAll({json.dumps(selector)})[{at}]"
        self.evaluate(f"{node}.dispatchEvent(new MouseEvent('click', {{bubbles: true}}))")
        self.settle()

    def enter(self, selector, value):
        events = "['input', 'change'].map(name => node.dispatchEvent(new Event(name)))"
        assert self.each(selector, f"(node.value = {json.dumps(value)}, {events})")
        self.settle()

    def screenshot(self, height=None):
        """Returns a PNG of the whole page, or of its top."""
        width, whole = self.evaluate("[innerWidth, document.documentElement.scrollHeight]")
        self.resize(width, height or whole)
        self.settle()
        return base64.b64decode(self._capture()["data"])

    def _seen(self, method):
        return [event["params"] for event in self._events if event.get("method") == method]

    def _call(self, method, **parameters):
        number = next(self._ids)
        self._send({"id": number, "method": method, "params": parameters})
        while (message := self._receive()).get("id") != number:
            self._events.append(message)
        assert "error" not in message, message
        return message["result"]


class Chromium(Browser):
    programs = ("chromium-headless-shell", "chromium", "chromium-browser", "google-chrome")
    _FLAGS = (
        *("--headless", "--remote-debugging-pipe", "--disable-gpu", "--disable-quic"),
        *("--no-first-run", "--disable-background-networking", "--disable-component-update"),
        *("--disable-sync", "--disable-dev-shm-usage"),
    )
    # Chromium reads commands from descriptor 3, and answers on 4.
    _WITH_PIPES = 'exec "$@" 3<&0 4>&1 </dev/null >&2'

    def __init__(self, profile):
        super().__init__()
        flags = [*self._FLAGS, f"--user-data-dir={profile}"]
        if os.geteuid() == 0:
            flags.append("--no-sandbox")
        self._process = subprocess.Popen(
            ["sh", "-c", self._WITH_PIPES, "sh", self.find(), *flags],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=os.environ | _NO_DBUS,
        )
        self._unread, self._session = b"", {}
        tab = self._call("Target.createTarget", url="about:blank")
        self._session = self._call("Target.attachToTarget", flatten=True, **tab)
        for domain in ("Page", "Runtime", "Log", "Network"):
            self._call(f"{domain}.enable")

    def close(self):
        """Closes the pipe, which ends Chromium, and waits for that."""
        self._process.communicate()

    @property
    def problems(self):
        return self._seen("Runtime.exceptionThrown") + self._seen("Log.entryAdded")

    @property
    def requests(self):
        """Lists the requests after the one for the page itself."""
        return [event["request"]["url"] for event in self._seen("Network.requestWillBeSent")][1:]

    def evaluate(self, expression):
        answer = self._call(
            "Runtime.evaluate", expression=expression, returnByValue=True, awaitPromise=True
        )
        assert "exceptionDetails" not in answer, answer
        return answer["result"].get("value")

    def resize(self, width, height):
        size = {"width": width, "height": height, "deviceScaleFactor": 1, "mobile": False}
        self._call("Emulation.setDeviceMetricsOverride", **size)

    def press_at(self, x, y):
        """Clicks with the mouse, at a place in the window."""
        for step in ("mousePressed", "mouseReleased"):
            self._call("Input.dispatchMouseEvent", type=step, x=x, y=y, button="left", clickCount=1)
        self.settle()

    def _set_scheme(self, scheme):
        features = [{"name": "prefers-color-scheme", "value": scheme}]
        self._call("Emulation.setEmulatedMedia", features=features)

    def _navigate(self, url):
        loads = len(self._seen("Page.loadEventFired"))
        self._call("Page.navigate", url=url)
        while len(self._seen("Page.loadEventFired")) == loads:
            self._events.append(self._receive())

    def _capture(self):
        return self._call("Page.captureScreenshot")

    def _send(self, command):
        self._process.stdin.write(json.dumps(command | self._session).encode() + b"\0")
        self._process.stdin.flush()

    def _receive(self):
        while b"\0" not in self._unread:
            more = self._process.stdout.read1()
            assert more, "Chromium has ended"
            self._unread += more
        message, _, self._unread = self._unread.partition(b"\0")
        return json.loads(message)


class Firefox(Browser):
    programs = ("firefox-esr", "firefox")
    # Remote control itself turns off updates, telemetry and the like. These turn off what is left.
    _PREFERENCES = {  # noqa: RUF012
        "network.dns.disabled": True,
        "network.captive-portal-service.enabled": False,
        "network.connectivity-service.enabled": False,
        "network.trr.mode": 5,
        "services.settings.server": "data:,#remote-settings-dummy/v1",
        "browser.region.network.url": "",
        "browser.safebrowsing.update.enabled": False,
        "dom.push.connection.enabled": False,
        "media.gmp-manager.updateEnabled": False,
        "dom.ipc.processPrelaunch.enabled": False,
        "fission.autostart": False,
    }
    _SCHEMES = ("dark", "light")

    def __init__(self, profile):
        super().__init__()
        self._profile, self._scheme, self._open = profile, None, ExitStack()

    def close(self):
        if self._scheme:
            self._open.close()
            self._process.terminate()
            self._process.wait()

    @property
    def problems(self):
        return [entry for entry in self._seen("log.entryAdded") if entry["level"] == "error"]

    @property
    def requests(self):
        """Lists the page's requests. Firefox reports none for a file, and some for its fonts."""
        urls = [event["request"]["url"] for event in self._seen("network.beforeRequestSent")]
        return [url for url in urls if not url.startswith("data:")]

    def evaluate(self, expression):
        answer = self._call(
            "script.evaluate",
            expression=f"Promise.resolve({expression}).then(value => JSON.stringify([value]))",
            target=self._tab,
            awaitPromise=True,
        )
        assert answer["type"] == "success", answer
        return json.loads(answer["result"]["value"])[0]

    def resize(self, width, height):
        size = {"width": width, "height": height}
        self._call("browsingContext.setViewport", viewport=size, **self._tab)

    def press_at(self, x, y):
        """Clicks with the mouse, at a place in the window."""
        steps = [{"type": "pointerMove", "x": round(x), "y": round(y)}]
        steps += [{"type": step, "button": 0} for step in ("pointerDown", "pointerUp")]
        mouse = {"type": "pointer", "id": "mouse", "actions": steps}
        self._call("input.performActions", actions=[mouse], **self._tab)
        self.settle()

    def _set_scheme(self, scheme):
        """Starts Firefox, or starts it anew, as only a preference chooses its scheme."""
        if scheme == self._scheme:
            return
        self.close()
        profile = self._profile / scheme
        profile.mkdir(parents=True, exist_ok=True)
        override = {"layout.css.prefers-color-scheme.content-override": self._SCHEMES.index(scheme)}
        lines = (
            f"user_pref({json.dumps(name)}, {json.dumps(value)});\n"
            for name, value in (self._PREFERENCES | override).items()
        )
        (profile / "user.js").write_text("".join(lines))
        # Firefox writes here on which port of the loopback interface it listens.
        announced = profile / "WebDriverBiDiServer.json"
        announced.unlink(missing_ok=True)
        flags = ["--headless", "--no-remote", "--profile", profile, "--remote-debugging-port=0"]
        settings = {"HOME": str(profile), "MOZ_REMOTE_SETTINGS_DEVTOOLS": "1"}
        self._process = subprocess.Popen(
            [self.find(), *flags],
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            env=os.environ | _NO_DBUS | settings,
        )
        wait_until(lambda: announced.exists() and "}" in announced.read_text())
        port = json.loads(announced.read_text())["ws_port"]
        connection = connect(f"ws://127.0.0.1:{port}/session", max_size=None, proxy=None)
        self._socket = self._open.enter_context(connection)
        self._scheme = scheme
        self._call("session.new", capabilities={})
        self._tab = self._call("browsingContext.create", type="tab")
        self._tab = {"context": self._tab["context"]}
        self._call("session.subscribe", events=["log.entryAdded", "network.beforeRequestSent"])

    def _navigate(self, url):
        self._call("browsingContext.navigate", url=url, wait="complete", **self._tab)

    def _capture(self):
        return self._call("browsingContext.captureScreenshot", **self._tab)

    def _send(self, command):
        self._socket.send(json.dumps(command))

    def _receive(self):
        return json.loads(self._socket.recv())
