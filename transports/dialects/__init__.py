"""What the bytes of each client protocol mean: a request reader and an `Encoder` each."""
