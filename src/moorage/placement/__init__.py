"""Every decision: groups, peaks, fit, who waits, and what to write next. No I/O."""
