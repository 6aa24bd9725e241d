"""The tables and the frame geometry that both engines read."""
