"""Runs as stored records: submitting, executing and following them."""
