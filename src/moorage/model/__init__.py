"""Frozen values: quantities, requirements, tasks, nodes."""
