"""Releases the cluster's runs when no controller leads. It shares no process, account or prediction with one."""
