"""`distmfcc export`: a writer for each format. None of them needs Lhotse or PyTorch."""
