"""Lowers copies, atomics and the other accesses that have instructions of their own."""
