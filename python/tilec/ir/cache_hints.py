"""The attribute by which a program asks for a tensor to stay in the last-level cache."""

# On a `tile.tensor`: the fraction of its accesses whose lines are the last to be evicted.
PERSISTING = "tile.persisting"
