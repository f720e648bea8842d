"""Tensor memory and the gemms that accumulate there. docs/blackwell.md follows a program through these passes."""
