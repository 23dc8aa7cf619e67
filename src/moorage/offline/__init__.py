"""All that `moorage plan` needs: users' files, what they refer to, and what would become of their runs."""
