"""A store as a PyTorch Dataset, with a collate function and a batch sampler."""

from distmfcc.basics.importing import install_command

try:
    from distmfcc.integrations.torch_dataset import StoreDataset, collate
    from distmfcc.integrations.torch_sampler import BucketSampler
except ModuleNotFoundError as error:
    if error.name != "torch":
        raise
    raise ModuleNotFoundError(
        f"distmfcc.integrations.torch needs PyTorch. Install it with: {install_command('torch')}",
        name="torch",
    ) from None

__all__ = ["BucketSampler", "StoreDataset", "collate"]
