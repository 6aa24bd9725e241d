"""Each interface beside its best peer, over every kind of input."""
