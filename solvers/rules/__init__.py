"""What to do next, as pure functions: no I/O, no clock, no logging, nothing changed in place."""
