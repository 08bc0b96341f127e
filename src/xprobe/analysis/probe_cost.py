"""How much of each latency is the probes that measured it."""

from collections.abc import Iterator, Mapping, Sequence

from xprobe.analysis.caveats import warn_about
from xprobe.analysis.results import Measurement
from xprobe.analysis.shapes import Shapes
from xprobe.analysis.statistics import largest_first
from xprobe.capture.store import Capture
from xprobe.events import Notice

# The probes are worth a warning once they are this much of the median.
_NOTABLE_PROBE_SHARE = 0.25
_NOTABLE_NESTED_SHARE = 0.02


def assess_probe_cost(
    capture: Capture, shapes: Shapes, numbered: Mapping[int, Measurement]
) -> list[Notice]:
    """Returns the warnings about probe cost. The view `measured` must hold those measurements."""
    return list(probe_warnings(largest_first([*numbered.values()])))


def probe_warnings(measurements: Sequence[Measurement]) -> Iterator[Notice]:
    yield from warn_about(
        measurements,
        "PROBE_COST",
        lambda each: _probe_share(each) >= _NOTABLE_PROBE_SHARE,
        "The probes themselves are a quarter or more of the median of {names}. That cost is shown, "
        "and never subtracted.",
    )
    probed = {each.name for each in measurements if each.count and each.probe_cost_ns}
    yield from warn_about(
        measurements,
        "NESTED_PROBES",
        lambda each: (
            len(probed) > 1
            and each.kind == "function"
            and _probe_share(each) >= _NOTABLE_NESTED_SHARE
        ),
        "Each probed call made inside {names} adds its own probes' cost to that latency. Probe one "
        "function alone for its truest figure.",
    )


def _probe_share(measurement: Measurement) -> float:
    cost, median = measurement.probe_cost_ns, measurement.latency_ns.p50
    return 0 if not cost or median is None else cost / max(abs(median), 1)
