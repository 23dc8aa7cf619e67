"""Joins the runs in a user's files with the definitions that they refer to, and predicts each."""
