"""Client, watch cache, Lease and certificates."""
