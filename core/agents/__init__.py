"""The tool loop, tools, and the port that models plug into."""
