"""The SQL in sql/."""

from xprobe.capture.statements import Statements

statement = Statements(__file__)
