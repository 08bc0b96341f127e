"""Encodes what the agent is to hook in CPython, in the form that protocol.h describes."""

import marshal
from collections.abc import Sequence

from xprobe.agent.layout import XP
from xprobe.collectors.injected.options import PythonOptions
from xprobe.collectors.injected.sources.cpython.values import encode_values, mask_of
from xprobe.collectors.protocol import Request
from xprobe.selectors import Pattern, Selector
from xprobe.target.runtimes.python_functions import Function

_LABELS = {"file": XP.LABEL_FILE, "line": XP.LABEL_LINE, "args": XP.LABEL_ARGS}
# Every supported CPython reads this version of marshal's format.
_MARSHAL_VERSION = 2


def encode_config(
    request: Request,
    selectors: Sequence[Selector],
    needing_qualnames: Sequence[Function],
    counts_hits: bool,
) -> bytes:
    """Returns the Python configuration, which the agent reads from the end of the ring.

    `needing_qualnames` are the loaded functions of an interpreter whose code objects do not know
    their qualified names. With `counts_hits`, the agent adds up the time that its hooks take.
    """
    query = request.options.query
    globs: list[bytes | int] = []
    for selector in selectors:
        if selector.kind == "python":
            globs += [_encode_glob(part) for part in (selector.scope, selector.name) if part]
            globs.append(mask_of(query, selector))
    qualnames = {}
    for function in needing_qualnames:
        if "." in function.qualname:
            name = function.qualname.rpartition(".")[2]
            qualnames[f"{function.module}:{name}:{function.line}"] = function.qualname
    included, excluded = (
        request.options.of(PythonOptions).included,
        request.options.of(PythonOptions).excluded,
    )
    parts = (
        _option_bits(request, selectors, counts_hits),
        tuple(globs),
        included.program if included else b"",
        excluded.program if excluded else b"",
        qualnames,
        encode_values(query),
    )
    return marshal.dumps(parts, _MARSHAL_VERSION)


def _option_bits(request: Request, selectors: Sequence[Selector], counts_hits: bool) -> int:
    """Returns the bits of `xp_python_option`."""
    kinds = {selector.kind for selector in selectors}
    context = {selector.kind for selector in selectors if selector.is_context}
    switches = {
        XP.PYTHON_GC: "gc" in kinds,
        XP.PYTHON_ANNOTATIONS: "span" in kinds or "mark" in kinds,
        XP.PYTHON_ONLY_PROFILED: request.options.of(PythonOptions).only_profiled,
        XP.PYTHON_EVERY_GC: "gc" in context,
        XP.PYTHON_REQUESTS: "http" in kinds,
        XP.PYTHON_TASKS: "task" in kinds,
        XP.PYTHON_EXPLAINS_TASKS: "task" in context,
        XP.PYTHON_TOTALS: request.options.aggregate,
        XP.PYTHON_COUNTS_HITS: counts_hits,
        XP.PYTHON_FROM_START: request.launched,
    }
    for label in request.options.of(PythonOptions).labels:
        switches[_LABELS[label]] = True
    return sum(bit for bit, is_on in switches.items() if is_on)


def _encode_glob(pattern: Pattern) -> bytes:
    wildcards = {ord("*"): XP.ANY_TEXT, ord("?"): XP.ANY_CHARACTER} if pattern.is_glob else {}
    return pattern.text.translate(wildcards).encode()
