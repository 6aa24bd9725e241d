"""A job against the store that is there, and how its work is divided. It writes nothing."""
