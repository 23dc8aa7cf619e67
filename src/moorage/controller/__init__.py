"""Webhooks and reconcilers."""
