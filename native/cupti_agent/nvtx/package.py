# SPDX-License-Identifier: Apache-2.0
"""Keeps Python's `nvtx` package harmless while it has a tool, and afterwards.

With a tool, the package calls native code that torch.compile cannot trace, and caches every message
for good. The agent runs this file inside the program, on CPython 3.9 or later, with globals of its
own. It must import nothing new, print nothing and raise nothing.

What has been changed is read from the package itself, since two agents may share one process.
"""

import sys

# The agent records no function of a module with this name.
__name__ = "xprobe._nvtx"


def on_tool_found() -> bool:
    """Prepares the package as it makes a live domain. Returns False if it is not imported yet."""
    return _apply(_hide_from_compiler, _resume_caching)


def on_start() -> None:
    """Prepares a package that has run with no tool, and has it ask for one again."""
    _apply(_hide_from_compiler, _resume_caching, _forget_domains)


def on_end() -> None:
    """Has the package find no tool, and stops the domains that the program holds from growing."""
    _apply(_forget_domains, _suspend_caching)


def _apply(*steps) -> bool:
    package = getattr(sys.modules.get("nvtx.nvtx"), "__dict__", None)
    if package is None:
        return False
    for step in steps:
        try:  # noqa: SIM105 - contextlib may not be imported
            step(package)
        except Exception:  # This version of the package lacks what the step changes.
            pass
    return True


def _asks_for_tool(package: dict) -> bool:
    """Says whether the package changes with a tool. Before 0.2.12 it does not."""
    return "dummy_domain" in package


# Caches


def _forget_domains(package: dict) -> None:
    methods = vars(package["Domain"])
    caches = [package.get("get_domain"), package.get("_get_domain_cached")]
    caches += [methods.get("get_registered_string"), methods.get("get_event_attributes")]
    for cached in caches:
        if hasattr(cached, "cache_clear"):
            cached.cache_clear()


def _resume_caching(package: dict) -> None:
    _set_caching(package, True)


def _suspend_caching(package: dict) -> None:
    _set_caching(package, False)


def _set_caching(package: dict, is_on: bool) -> None:
    if not _asks_for_tool(package):
        return
    domain_class = package["Domain"]
    is_wrapped = hasattr(domain_class, "_xprobe_caches")
    domain_class._xprobe_caches = is_on
    if not is_wrapped:
        _wrap_caches(package)


def _wrap_caches(package: dict) -> None:
    """Has each method of `Domain` that keeps its arguments obey `Domain._xprobe_caches`.

    The wrappers serve torch.compile too, which calls a native `lru_cache` method without `self`.
    """
    domain_class, dummy = package["Domain"], package["dummy_domain"]
    registered_string = sys.modules["nvtx._lib"].RegisteredString
    methods = dict(vars(domain_class))
    cached_string = methods["get_registered_string"]

    def install(name, wrapper):
        cached = methods[name]
        for attribute in ("cache_clear", "cache_info"):
            if hasattr(cached, attribute):
                setattr(wrapper, attribute, getattr(cached, attribute))
        setattr(domain_class, name, package["wraps"](cached)(wrapper))

    def wrap(name, uncached):
        def wrapper(self, *args, **kwargs):
            return (cached if self._xprobe_caches else uncached)(self, *args, **kwargs)

        if cached := methods.get(name):
            install(name, wrapper)

    # Most events call this one, so it has a quicker wrapper.
    def get_registered_string(self, string):
        if self._xprobe_caches:
            return cached_string(self, string)
        # With no text, nothing is registered with the agent either.
        unregistered = registered_string(self.handle)
        unregistered.string = string
        return unregistered

    install("get_registered_string", get_registered_string)
    wrap("get_category_id", lambda self, name: dummy.get_category_id(name))
    wrap("get_counter", lambda self, *args, **kwargs: dummy.get_counter(*args, **kwargs))
    for name in ("get_numpy_array_schema", "_get_numpy_array_schema", "_get_numpy_dtype_schema"):
        wrap(name, lambda self, *args: 0)
    if hasattr(methods["get_event_attributes"], "cache_clear"):  # only in 0.2.12
        wrap("get_event_attributes", methods["get_event_attributes"].__wrapped__)


# The rest is for torch.compile. Where a function has `_torchdynamo_inline`, the compiler traces
# that in its place. What it traces must use no global, since it would try to import this module.


def _hide_from_compiler(package: dict) -> None:
    """Makes the compiler see what it would with no tool.

    All else in the package breaks a graph with or without a tool. These changes stay when the
    recording ends, since code that was compiled meanwhile would be compiled again without them.
    """
    annotate, end_range = package["annotate"], package["end_range"]
    if not _asks_for_tool(package) or hasattr(end_range, "_torchdynamo_inline"):
        return

    def is_traced():
        return False

    is_traced._torchdynamo_inline = lambda: True
    end_range._torchdynamo_inline = lambda range_id: None
    annotate.__enter__._torchdynamo_inline = lambda self: self
    annotate.__exit__._torchdynamo_inline = lambda self, *exception: False
    _replace_decorator(package, is_traced)
    _start_no_compiled_range(package, is_traced)


def _replace_decorator(package: dict, is_traced) -> None:
    """Has `annotate` make wrappers that the compiler sees through.

    The wrapper itself cannot have `_torchdynamo_inline`: `wraps` would copy that to any decorator
    around it, and the compiler would skip that too.
    """
    decorate, wraps = package["annotate"].__call__, package["wraps"]
    push, pop = package["libnvtx_push_range"], package["libnvtx_pop_range"]

    @wraps(decorate)
    def __call__(self, func):
        # This also names the range after the function, if it has no message.
        if decorate(self, func) is func:
            return func
        payload = getattr(self, "mutable_payload", None)

        def inner(*args, **kwargs):
            if is_traced():
                return func(*args, **kwargs)
            try:
                attributes = self.attributes
            except AttributeError:  # This has been unpickled in a process with no tool.
                attributes = None
            if attributes is None:
                return func(*args, **kwargs)
            if payload is not None:
                attributes.payload = payload
            handle = self.domain.handle
            push(attributes, handle)
            try:
                return func(*args, **kwargs)
            finally:
                pop(handle)

        # The compiler counts recompilations by code object, and tracks shapes by its name.
        line = getattr(getattr(func, "__code__", None), "co_firstlineno", 0)
        name = f"annotated_{getattr(func, '__name__', 'call')}_{line}"
        inner.__code__ = inner.__code__.replace(co_name=name)
        return wraps(func)(inner)

    package["annotate"].__call__ = __call__


def _start_no_compiled_range(package: dict, is_traced) -> None:
    """Has `start_range` give compiled code the id that it would with no tool.

    The compiler specialises the code that follows on that id, which would differ at each call.
    """
    domain_class, wraps = package["Domain"], package["wraps"]
    start = package["libnvtx_start_range"]
    start_in_domain, end_in_domain = domain_class.start_range, domain_class.end_range

    def is_compiled(depth):
        """Says whether the frame `depth` above the caller runs code that the compiler wrote."""
        compiler = sys.modules.get("torch._dynamo.utils")
        try:
            return compiler and sys._getframe(depth + 1).f_code in compiler.orig_code_map
        except Exception:  # There is no such frame or map, or an audit hook forbids looking.
            return False

    is_compiled._torchdynamo_inline = lambda depth: False

    def libnvtx_start_range(attributes, domain):
        # The caller is the package's own `start_range`.
        return None if is_compiled(2) else start(attributes, domain)

    @wraps(start_in_domain)
    def start_range(self, *args, **kwargs):
        return 0 if is_compiled(1) else start_in_domain(self, *args, **kwargs)

    @wraps(end_in_domain)
    def end_range(self, range_id):
        # With no tool this call breaks the graph, so it must here too.
        if range_id != 0 or is_traced():
            end_in_domain(self, range_id)

    package["libnvtx_start_range"] = libnvtx_start_range
    domain_class.start_range, domain_class.end_range = start_range, end_range
