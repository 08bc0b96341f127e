"""Loads the constants (`XP`) and structs (`xp`) of the agent's, drain's and stub's C headers."""

from xprobe.native import read_layout

XP, xp = read_layout("agent")
