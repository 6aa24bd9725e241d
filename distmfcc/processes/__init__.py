"""Child processes: how they start, and how they are made to end."""
