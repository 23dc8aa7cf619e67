"""Which waiting group goes next, and to which node."""
