"""The `manywire` command."""
