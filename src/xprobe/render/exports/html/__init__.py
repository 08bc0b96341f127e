"""Exports one HTML file that needs no network: the page in assets/, with a report as its data."""

import base64
import hashlib
from collections.abc import Iterator
from pathlib import Path
from string import Template

from xprobe.analysis.measure.question import Question
from xprobe.analysis.report.report import report
from xprobe.capture.store import Capture
from xprobe.render.exports import EVERYTHING
from xprobe.render.exports.html.data import page_data

_ASSETS = Path(__file__).with_name("assets")
# These files of assets/ are joined into one script, in this order.
_SCRIPTS = (
    *("elements", "units", "parts", "selection", "tables", "plots", "charts"),
    *("conclusion", "quality", "latencies", "instances", "lanes", "values"),
    *("steps", "gpu", "ranks", "flames", "page"),
)


def chunks(capture: Capture, question: Question = EVERYTHING) -> Iterator[bytes]:
    style = _asset("page.css")
    script = "\n".join(_asset(f"{name}.js") for name in _SCRIPTS)
    page = Template(_asset("page.html")).substitute(
        style=style,
        style_hash=_policy_hash(style),
        script=script,
        script_hash=_policy_hash(script),
        data=page_data(report(capture, question)),
    )
    yield page.encode()


def _asset(name: str) -> str:
    return (_ASSETS / name).read_text(encoding="utf-8")


def _policy_hash(text: str) -> str:
    """Returns the hash by which the Content-Security-Policy admits this text and no other."""
    return "sha256-" + base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()
