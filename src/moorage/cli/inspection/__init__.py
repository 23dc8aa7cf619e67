"""What the commands that operate a cluster find out and do: `doctor`, `status`, `explain` and `release`."""
