"""A large cluster with no control plane: lists and watches are played from memory to a real controller process."""
