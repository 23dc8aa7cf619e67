"""A seeded simulation of a cluster around the real planner, cache and take-back code. See `__main__` to run many."""
