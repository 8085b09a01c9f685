"""Places outside the store for the bytes of files. Each needs its own extra."""
