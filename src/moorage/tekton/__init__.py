"""Tekton's objects in, `model` values out."""
