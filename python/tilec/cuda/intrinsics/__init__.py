"""Facts about the formats that matrix instructions read."""
