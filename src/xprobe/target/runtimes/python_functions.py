"""The Python functions that a process has loaded, as far as its modules lead to them."""

import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from xprobe.errors import Code, XprobeError
from xprobe.target.linux import Capability
from xprobe.target.privileges import permission_denied
from xprobe.target.runtimes.python import Interpreter
from xprobe.target.runtimes.python_objects import Objects

_MODULE_DICT, _CLASS_DICT, _DICT_OFFSET, _OWN_FIELDS = 16, 264, 288, 16
_OPTIMIZED = 1
_DEEPEST = 16


@dataclass(frozen=True)
class Function:
    module: str
    qualname: str
    line: int
    # What `__main__` would be imported as.
    main_name: str | None

    @property
    def name(self) -> str:
        return f"{self.module}:{self.qualname}"


@dataclass(frozen=True)
class _Layout:
    globals: int = 16
    qualname: int = 40
    code: int = 48
    closure: int = 72
    attributes: int = 88
    code_flags: int = 48
    code_line: int = 68
    code_constants: int = 24
    code_name: int = 120
    code_qualname: int | None = 128


_LAYOUTS = {
    9: _Layout(24, 104, 16, 48, 72, 36, 40, 56, 112, None),
    10: _Layout(16, 40, 48, 72, 88, 36, 40, 56, 112, None),
    11: _Layout(code_line=72),
}


def loaded_functions(interpreter: Interpreter, wants: Callable[[str], bool]) -> list[Function]:
    """Each `def` in the modules that `wants` takes, by either name."""
    process = interpreter.image.process
    try:
        with open(f"/proc/{process.pid}/mem", "rb", 0) as memory:
            return _Walk(Objects(memory, interpreter), wants).run(interpreter.runtime())
    except PermissionError:
        what = f"read the Python functions of process {process.pid}"
        raise permission_denied(what, [Capability.SYS_PTRACE]) from None
    except OSError as error:
        process.require_alive()
        raise XprobeError(Code.COLLECTOR_UNAVAILABLE, f"Cannot read its memory: {error}.") from None


class _Walk:
    def __init__(self, objects: Objects, wants: Callable[[str], bool]) -> None:
        self._objects, self._wants = objects, wants
        self._layout = _LAYOUTS.get(objects.minor, _Layout())
        self._modules: dict[int, tuple[str, str | None]] = {}
        self._found: dict[int, Function] = {}

    def run(self, runtime: range) -> list[Function]:
        objects = self._objects
        for _, module in objects.entries(self._sys_modules(runtime)):
            # Whatever its class, a real module has its globals here.
            namespace = objects.word(module + _MODULE_DICT)
            if name := objects.text(objects.lookup(namespace, "__name__")):
                is_main = name in ("__main__", "__mp_main__")
                names = ("__main__", self._main_name(namespace)) if is_main else (name, None)
                if any(each and self._wants(each) for each in names):
                    self._modules[namespace] = names
        waiting, seen = list(self._modules), set(self._modules)
        while waiting:
            for each in self._leads_from(waiting.pop()):
                if each and each not in seen:
                    seen.add(each)
                    waiting.append(each)
        return sorted(set(self._found.values()), key=lambda each: (each.name, each.line))

    def _sys_modules(self, runtime: range) -> int:
        """The way there differs even between micro versions, so it is known by what it holds."""
        objects = self._objects
        for state in dict.fromkeys(objects.words(runtime.start, min(len(runtime) // 8, 256))):
            for each in objects.words(state, 2048) if state > 0xFFFF else ():
                if each > 0xFFFF and not each % 8 and objects.kind_of(each) == "Dict":
                    system = objects.lookup(each, "sys")
                    if objects.kind_of(system) == "Module":
                        return objects.lookup(objects.word(system + _MODULE_DICT), "modules")
        return 0

    def _main_name(self, namespace: int) -> str | None:
        objects = self._objects
        path = objects.text(objects.lookup(namespace, "__file__")).removesuffix(".py")
        spec = objects.lookup(namespace, "__spec__")
        # After `-m`, the package is a dotted name; after a path, it is None.
        package = objects.text(objects.lookup(namespace, "__package__")) if spec else ""
        return ".".join(filter(None, [package, os.path.basename(path)])) or None

    def _leads_from(self, address: int) -> Iterator[int]:
        objects, layout = self._objects, self._layout
        kind = objects.kind_of(address)
        # Other dicts are the program's data, and may be huge.
        if address in self._modules or kind == "Class":
            namespace = objects.word(address + _CLASS_DICT) if kind == "Class" else address
            yield from (value for _, value in objects.entries(namespace))
        elif kind == "Function":
            self._take_function(address)
            yield from objects.items(objects.word(address + layout.closure))
            yield objects.lookup(objects.word(address + layout.attributes), "__wrapped__")
        elif kind in ("Cell", "StaticMethod", "ClassMethod", "Property"):
            yield from objects.words(address + _OWN_FIELDS, 3 if kind == "Property" else 1)
        elif (
            kind == "Other"
            and 0 < (offset := objects.word(objects.type_of(address) + _DICT_OFFSET)) < 1024
        ):
            yield objects.lookup(objects.word(address + offset), "__wrapped__")

    def _take_function(self, address: int) -> None:
        objects, layout = self._objects, self._layout
        if not (names := self._modules.get(objects.word(address + layout.globals))):
            return
        code = objects.word(address + layout.code)
        name = objects.text(objects.word(code + layout.code_name))
        qualname = objects.text(objects.word(address + layout.qualname))
        # functools.wraps gives a wrapper the name of what it wraps.
        if layout.code_qualname or qualname.rpartition(".")[2] == name:
            self._take_code(code, names, qualname, 0)

    def _take_code(
        self, code: int, names: tuple[str, str | None], derived: str, depth: int
    ) -> None:
        objects, layout = self._objects, self._layout
        if (
            objects.kind_of(code) != "Code"
            or depth > _DEEPEST
            or (code in self._found and not depth)
        ):
            return
        own = layout.code_qualname and objects.text(objects.word(code + layout.code_qualname))
        qualname, is_function = (
            own or derived,
            objects.word(code + layout.code_flags, 4) & _OPTIMIZED,
        )
        if is_function and qualname and not qualname.endswith(">"):
            line = objects.word(code + layout.code_line, 4)
            self._found[code] = Function(names[0], qualname, line, names[1])
        for each in objects.items(objects.word(code + layout.code_constants)):
            if objects.kind_of(each) == "Code":
                name = objects.text(objects.word(each + layout.code_name))
                inner = f"{qualname}{'.<locals>.' if is_function else '.'}{name}"
                self._take_code(each, names, inner, depth + 1)
