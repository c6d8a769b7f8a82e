"""A progress bar for work that may or may not be long."""

from collections.abc import Iterable, Sequence
from typing import TypeVar

from tqdm import tqdm

Item = TypeVar("Item")


def slow(items: Sequence[Item], doing: str) -> Iterable[Item]:
    """The bar shows only on a terminal, and only after two seconds."""
    return tqdm(items, doing, delay=2, leave=False, disable=None)
