"""Litmus tests, and the outcomes that the PTX memory model allows."""
