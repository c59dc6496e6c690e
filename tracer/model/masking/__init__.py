"""Masks what looks like a credential, in text, code and commands.

Every function here takes time in proportion to its input, and keeps the number of lines.
"""
