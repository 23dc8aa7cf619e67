"""How Kubernetes' objects are written: the one reader of their text, their types, and the one checker of fields."""
