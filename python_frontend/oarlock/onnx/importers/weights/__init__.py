"""Initializers as weights."""
