"""Tile programs as data: read from text or from cuTile, written in Python, and printed."""
