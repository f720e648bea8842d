"""The host's processor as a target: one thread of a pool runs each block."""
