"""Moorage places the pods of Tekton PipelineRuns."""
