"""Learns what each task uses and how long it takes. The planner only reads the sizes that come of it."""
