"""The part of a GPU that no vendor owns: threads, memories, barriers, ordering and number formats."""
