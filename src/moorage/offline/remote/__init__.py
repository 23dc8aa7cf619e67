"""Fetches what Tekton's resolvers would, with the user's own credentials."""
