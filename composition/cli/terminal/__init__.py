"""`manywire chat`: a chat in the terminal."""
