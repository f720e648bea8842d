"""Passes that know no vendor."""
