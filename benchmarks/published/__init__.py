"""The six experiments that the method was published with, repeated on the GPU at hand."""
