"""What `xprobe list` and `xprobe doctor` say about Python. Nothing is loaded into the target."""

from collections.abc import Iterator

from xprobe.collectors.protocol import Listing
from xprobe.errors import XprobeError
from xprobe.events import Notice
from xprobe.selectors import Pattern, parse_selector, quote
from xprobe.target.process.process import Process
from xprobe.target.runtimes.python import find_interpreter, require_interpreter
from xprobe.target.runtimes.python_functions import loaded_functions

_OTHER_HEADS = ("uprobe", "usdt", "syscall", "tracepoint", "nvtx", "cuda", "cpu")


def catalog(process: Process, pattern: Pattern) -> Iterator[Listing | Notice]:
    """A pattern may match the qualified name, that with its module, or the whole selector."""
    head, colon, rest = pattern.text.partition(":")
    if (colon and head in _OTHER_HEADS) or not find_interpreter(process):
        return
    is_selector = head == "python" and bool(colon)
    pattern = Pattern(rest or "*") if is_selector else pattern
    scope = Pattern(pattern.text.partition(":")[0] if ":" in pattern.text else "*")
    try:
        functions = loaded_functions(require_interpreter(process), scope.matches)
    except XprobeError as error:
        yield Notice.of(error)
        return
    for word in filter(pattern.matches, ("gc", "gil")):
        yield Listing(
            selector=f"python:{word}", kind=parse_selector(f"python:{word}").kind, name=word
        )
    for each in {each.name: each for each in functions}.values():
        names = each.qualname, each.name, f"{each.main_name or each.module}:{each.qualname}"
        if any(map(pattern.matches, names)):
            selector = f"python:{quote(each.module)}:{quote(each.qualname)}"
            yield Listing(selector=selector, kind="python", name=each.name)


def describe(process: Process) -> str:
    interpreter = require_interpreter(process)
    hook = "sys.monitoring" if interpreter.minor >= 12 else "a profile hook"
    collections = "USDT" if interpreter.gc_sites() else "the agent"
    return f"CPython {interpreter.version}: functions through {hook}, gc through {collections}"
