"""Reads the headers, symbols and C++ classes of an ELF file."""
