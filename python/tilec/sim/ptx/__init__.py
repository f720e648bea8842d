"""Reads PTX text, and turns each instruction into a step of the machine."""
