"""Turns sampled stacks into hot spots and flame graphs."""
