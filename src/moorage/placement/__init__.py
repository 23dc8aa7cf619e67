"""Groups, peaks, fit and the next step for a berth. No I/O."""
