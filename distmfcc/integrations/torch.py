"""A store as a PyTorch Dataset, with a collate function and a batch sampler."""

try:
    from distmfcc.integrations.torch_dataset import StoreDataset, collate
    from distmfcc.integrations.torch_sampler import BucketSampler
except ModuleNotFoundError as error:
    if error.name != "torch":
        raise
    raise ModuleNotFoundError(
        "distmfcc.integrations.torch needs PyTorch. Install it with: pip install 'distmfcc[torch]'",
        name="torch",
    ) from None

__all__ = ["BucketSampler", "StoreDataset", "collate"]
