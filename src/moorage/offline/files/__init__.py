"""Reads Kubernetes objects from files as people keep them."""
