"""Times distmfcc beside its peers. See docs/performance.md."""
