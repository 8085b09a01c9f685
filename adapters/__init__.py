"""What the ports of `manywire.core` plug into. Import from its subpackages."""
