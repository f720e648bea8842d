"""Says what the compiler made of each line of a program, by running its passes again and watching the IR."""

__all__: list[str] = []
