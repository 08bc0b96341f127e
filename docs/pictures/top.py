"""Makes top.svg, a picture of `xprobe top` as it watches docs/store.py. It needs root."""

import subprocess
import sys
from html import escape
from itertools import groupby
from pathlib import Path

HERE = Path(__file__).resolve().parent
sys.path.append(str(HERE.parents[1] / "tests/top"))
