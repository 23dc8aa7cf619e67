"""The task graph of a pipeline, its groups and their peaks."""
