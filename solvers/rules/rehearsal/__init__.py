"""Rehearsals: what to try, when a trial is over, when to give way, and when one is due."""
