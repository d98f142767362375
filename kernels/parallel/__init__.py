"""Threads: the pool of helpers, a team's barrier, and who takes which part of the work."""
