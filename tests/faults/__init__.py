"""Breaks real runs of `distmfcc submit`, and checks that running it again is all that they need."""
