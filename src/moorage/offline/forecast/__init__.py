"""What `moorage plan` works out from files."""
