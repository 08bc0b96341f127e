"""speedscope's JSON, with a sampled profile for each sampler and thread."""

from collections.abc import Iterator
from functools import cache

from pydantic_core import to_json

from xprobe.analysis.flames import Path, flames
from xprobe.analysis.stacks import Function
from xprobe.capture.store import Capture

_SCHEMA = b"https://www.speedscope.app/file-format-schema.json"


def chunks(capture: Capture) -> Iterator[bytes]:
    # The viewer opens the first.
    found = sorted(flames(capture), key=lambda each: -len(each.paths))
    functions: dict[Function, int] = {}

    @cache
    def indexes(path: Path) -> list[int]:
        return [functions.setdefault(each, len(functions)) for each in path]

    yield b'{"$schema":"%s","exporter":"xprobe","activeProfileIndex":0,"profiles":[' % _SCHEMA
    for at, flame in enumerate(found):
        weights = [round(weight * (flame.unit_ns or 1)) for _, weight in flame.paths]
        profile = {
            "type": "sampled",
            "name": flame.title,
            "unit": "nanoseconds" if flame.unit_ns else "none",
            "startValue": 0,
            "endValue": sum(weights),
            "samples": [indexes(path) for path, _ in flame.paths],
            "weights": weights,
        }
        yield b"," * bool(at) + to_json(profile)
    frames = [{"name": name} | ({"file": file} if file else {}) for name, _, file in functions]
    yield b'],"shared":{"frames":%s}}\n' % to_json(frames)
