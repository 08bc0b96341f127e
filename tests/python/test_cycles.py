"""Sets and removes Python's hooks under load, with an agent that is built with sanitizers."""

import subprocess
from contextlib import closing

import pytest

from xprobe.collectors.injected.attach import AttachedSession
from xprobe.collectors.injected.options import PythonOptions
from xprobe.collectors.protocol import Request
from xprobe.collectors.sink import Sink
from xprobe.selectors import parse_selector
from xprobe.target.process.process import Process

from support import FIXED_LAYOUT, wait_until

pytestmark = pytest.mark.privileged

LOAD = """
def churn():
    while True:
        everything(), generators(), in_native_thread(), in_bare_thread(1), asyncio.run(tasks())
def counted(): pass
gc.enable(), gc.set_threshold(50), sys.setswitchinterval(1e-5)
for _ in range(3): threading.Thread(target=churn, daemon=True).start()
"""


class Tally(Sink):
    """Counts the events of the function `counted`."""

    events = 0

    def room(self):
        return 2**62, 2**62

    def emit_batch(self, batch):
        self.events += batch.lines.count(b'"name":"__main__:counted')


def test_12_cycles_under_load(python, start_app, sanitized_agent):
    agent = sanitized_agent("address,undefined")
    runtime = subprocess.check_output(["gcc", "-print-file-name=libasan.so"], text=True).strip()
    settings = [f"LD_PRELOAD={runtime}", "ASAN_OPTIONS=detect_leaks=0", "PYTHONMALLOC=malloc_debug"]
    app = start_app(*FIXED_LAYOUT, "env", *settings, python, stderr=subprocess.PIPE)
    assert app.ask(f"ctypes.CDLL({str(agent)!r}).xprobe_agent_start()") == 0
    before = app.ask("state()")
    app.send(f"exec exec({LOAD!r})")
    selectors = [parse_selector("python:__main__:*"), parse_selector("python:gc")]
    for cycle in range(12):
        labels = ["args"] if cycle % 2 else []
        python_options = PythonOptions(exclude=["wrapper|guarded"], labels=labels)
        request = Request.of(Process(app.pid), selectors, inject=False, own=(python_options,))
        with closing(AttachedSession(request)) as session:
            session.arm()
            session.start()
            app.send("repeat(counted, 37)")
            session.stop()
            tally = Tally()
            while session.drain(tally):
                pass
        assert tally.events == 74
    wait_until(lambda: app.ask("state()") == before)
    app.process.stdin.write(b"os._exit(0)\n")
    assert (app.process.communicate()[1], app.process.returncode) == (b"", 0)
