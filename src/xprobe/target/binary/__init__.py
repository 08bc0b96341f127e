"""Reads ELF files: headers, symbols, names, unwind tables and USDT notes."""
