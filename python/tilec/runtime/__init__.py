"""The host side: `jit`, kernel objects, and the path from a call's arguments to a launch or a simulation."""

__all__: list[str] = []
