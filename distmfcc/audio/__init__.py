"""From the bytes of a file to checked mono samples in a batch."""
