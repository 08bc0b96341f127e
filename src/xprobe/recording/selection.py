"""Which selectors a recording has: those named or the overview, and what `explain` needs."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from xprobe.agent.python_site import with_builtins
from xprobe.collectors.protocol import Collector
from xprobe.collectors.registry import Registry, blamed_on
from xprobe.errors import XprobeError
from xprobe.recording.options import Options
from xprobe.selectors import Selector, parse_selector
from xprobe.target.process.process import Process


def launch_environment(options: Options, own: Mapping[bytes, bytes]) -> dict[bytes, bytes]:
    """`own`, and what the collectors that will record the command need in it."""
    registry, environment = Registry(), dict(own)
    environment |= with_builtins(own) if options.builtins else {}
    selectors = choose_selectors(registry, options, [])
    for name in (
        dict.fromkeys(map(registry.claimant, selectors)) if options.inject is not False else ()
    ):
        own_selectors = [each for each in selectors if registry.claimant(each) == name]
        with blamed_on(name):
            environment |= registry.collectors[name].launch_variables(
                own_selectors, environment, options.by_range
            )
    return environment


def choose_selectors(
    registry: Registry, options: Options, running: Sequence[Process]
) -> list[Selector]:
    """`running` is empty for a command that has yet to start."""
    chosen = [*(options.query.selectors or _overview(registry, options, not running))]
    chosen += _other_ends(options)
    if not options.explain:
        return chosen
    # CUPTI leaves a lasting cost, and cannot filter some of its records and not others.
    has_cupti = not running or options.inject or any(each.is_gpu for each in chosen)
    with_gpu = bool(has_cupti) and not options.recorded_min_duration_ns
    texts: dict[str, None] = {}
    for collector in registry.collectors.values():
        for process in [*running, *[None] * (not running)]:
            try:
                texts |= dict.fromkeys(collector.context(process, with_gpu))
            except XprobeError:
                if not process or process is running[0]:
                    raise
    return chosen + [replace(parse_selector(text), is_context=True) for text in texts]


def _other_ends(options: Options) -> list[Selector]:
    """To pair a span with the GPU work launched in it, both of its ends must be recorded."""
    pair = options.query.pair or ()
    if options.match not in (None, "exact") or not any(each.is_gpu_work for each in pair):
        return []
    return [
        replace(each, boundary="begin" if each.boundary == "end" else "end")
        for each in pair
        # An offset may be inside a function, where nothing returns.
        if each.is_host_span and each.offset is None
    ]


def joins_overview(collector: Collector, options: Options, launched: bool) -> bool:
    return not collector.loads_code or (launched if options.inject is None else options.inject)


def _overview(registry: Registry, options: Options, launched: bool) -> list[Selector]:
    return [
        selector
        for collector in registry.collectors.values()
        if joins_overview(collector, options, launched)
        for selector in map(parse_selector, collector.overview())
        if options.inject or collector.is_passive(selector, launched)
        if not options.aggregate or collector.can_aggregate(selector)
    ]
