"""Writes the TypeScript types of an app's tools, for `manywire types`."""
