"""Runs providers: finds them, binds their settings, and contains their faults."""
