"""Frozen data that every part shares. No I/O, no clock."""
