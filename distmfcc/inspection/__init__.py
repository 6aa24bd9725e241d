"""`distmfcc info` and `distmfcc plot`. Only the pictures need matplotlib."""
