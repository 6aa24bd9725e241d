"""`distmfcc tidy`: frees the room of a store's earlier states."""

import os
from dataclasses import dataclass

from distmfcc.basics.wording import plural
from distmfcc.remote import Url
from distmfcc.store.builder import StoreBuilder
from distmfcc.store.contents import current_index
from distmfcc.store.destination import locked
from distmfcc.store.index import Index
from distmfcc.store.reader import Store


@dataclass(frozen=True)
class Tidied:
    indexes: int
    shards: int

    def __str__(self) -> str:
        states, shards = plural(self.indexes, "earlier state"), plural(self.shards, "shard")
        return f"Deleted {states} and {shards}"


def tidy(path: str | os.PathLike[str] | Url) -> Tidied:
    """Deletes earlier indexes, and the shards that the current one does not name.

    A reader that opened the store before its last update may raise StoreError afterwards.
    """
    output = Store(path).path
    with locked(output) as check_lock:
        store = Store(output)
        index = Index.read(current_index(output))
        builder = StoreBuilder(output, store.options, store.dims, check_lock)
        return Tidied(*builder.drop_earlier_states(index))
