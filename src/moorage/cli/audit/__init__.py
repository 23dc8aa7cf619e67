"""What Moorage would do for a cluster, judged from the runs that are there. It only reads."""
