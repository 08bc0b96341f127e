"""Reads other profilers' formats. protocol.py says how to add one, and `Importer` is public."""

from xprobe.capture.importers.protocol import Importer

__all__ = ["Importer"]
