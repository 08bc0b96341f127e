"""Collects events. These names are the public interface for plug-ins: see docs/python-api.md."""

from xprobe.collectors.protocol import Check, Collector, Listing, Request
from xprobe.collectors.session import Session
from xprobe.collectors.sink import Sink

__all__ = ["Check", "Collector", "Listing", "Request", "Session", "Sink"]
