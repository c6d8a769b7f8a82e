"""A program's nodes in nested blocks, so that what one side of a `where` alone needs runs there."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import takewhile
from typing import NamedTuple

from steadyhand.plants.scalars import Program

Path = tuple[tuple[int, int], ...]  # to a block: each branch, by its last node, and the side


class Branch(NamedTuple):
    """`where` nodes that share a condition, and what each side must compute for them."""

    condition: int
    chosen: list[int]
    sides: tuple[list[int | Branch], ...]


class Store(NamedTuple):
    name: str
    place: int
    node: int


class Schedule(NamedTuple):
    """Every store comes after the block, so a result may share its memory with an input."""

    block: list[int | Branch]
    stores: dict[int | None, list[Store]]  # by the node that must hold for them, if any
    status: int


def schedule(program: Program, outputs: Sequence[str]) -> Schedule:
    stores: dict[int | None, list[Store]] = defaultdict(list)
    old = program.reads["state"]
    for place, (before, after) in enumerate(zip(old, program.writes["next_state"], strict=True)):
        kind, arguments, *_ = program.nodes[after]
        if kind == "where" and arguments[2] == before:
            stores[arguments[0]].append(Store("state", place, arguments[1]))
        elif after != before:
            stores[None].append(Store("state", place, after))
    for name in outputs:
        stores[None] += [Store(name, *each) for each in enumerate(program.writes[name])]
    (status,) = program.writes["status"]
    results = [store.node for group in stores.values() for store in group]
    results += [status, *(condition for condition in stores if condition is not None)]
    return Schedule(_blocks(program, results), stores, status)


def flattened(block: list[int | Branch]) -> Iterator[int]:
    for item in block:
        if isinstance(item, Branch):
            yield from (node for side in item.sides for node in flattened(side))
            yield from item.chosen
        else:
            yield item


def _blocks(program: Program, results: list[int]) -> list[int | Branch]:
    """A node goes in the innermost block that encloses all of its readers."""
    order = [i for i in program.needed(results) if program.nodes[i].kind != "constant"]
    groups = _groups(program, order)
    paths: dict[int, Path] = dict.fromkeys(results, ())
    blocks: dict[Path, list[int | Branch]] = defaultdict(list)

    def read(node: int, path: Path) -> None:
        paths[node] = _shared(paths.get(node, path), path)

    for index in reversed(order):
        kind, arguments, *_ = program.nodes[index]
        if kind != "where":
            blocks[paths[index]].append(index)
            for argument in arguments:
                read(argument, paths[index])
        elif index in groups:
            for member in groups[index]:
                read(index, paths[member])
            sides = [(*paths[index], (index, side)) for side in (1, 2)]
            branch = Branch(arguments[0], groups[index], tuple(blocks[side] for side in sides))
            blocks[paths[index]].append(branch)
            for member in groups[index]:
                places = [paths[index], *sides]
                for argument, path in zip(program.nodes[member].arguments, places, strict=True):
                    read(argument, path)
    for block in blocks.values():
        block.reverse()
    return blocks[()]


def _groups(program: Program, order: list[int]) -> dict[int, list[int]]:
    """`where` nodes of one condition, up to the first reader of any, filed under the last."""
    joinable: dict[int, list[int]] = {}
    group_of: dict[int, list[int]] = {}
    for index in order:
        kind, arguments, *_ = program.nodes[index]
        for argument in group_of.keys() & arguments:
            condition = program.nodes[argument].arguments[0]
            if joinable.get(condition) is group_of[argument]:
                del joinable[condition]
        if kind == "where":
            group_of[index] = joinable.setdefault(arguments[0], [])
            group_of[index].append(index)
    return {group[-1]: group for group in group_of.values()}


def _shared(one: Path, other: Path) -> Path:
    pairs = takewhile(lambda pair: pair[0] == pair[1], zip(one, other, strict=False))
    return tuple(step for step, _ in pairs)
