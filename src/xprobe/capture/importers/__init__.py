"""Other profilers' formats, a module each. `Importer` is public: see docs/python-api.md."""

from xprobe.capture.importers.protocol import Importer

__all__ = ["Importer"]
