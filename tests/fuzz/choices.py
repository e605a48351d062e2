"""Random choices arranged as a tree, so that one part of a kernel can be cut out and leave the others."""

import random
from contextlib import contextmanager
from typing import NamedTuple


class Node(NamedTuple):
    """A statement or an expression. All its choices follow from `seed`. At depth 0 it is a leaf."""

    seed: int
    depth: int


class Choices:
    """`edits` maps the seed of a node to the node that is made instead, or to None for the simplest one.

    An edited tree is still one that the generator could have made, so it is still a valid kernel.
    """

    def __init__(self, seed, edits=None):
        self.random = random.Random(seed)
        self.edits = edits or {}
        self.descendants = {}
        """For the seed of each node that was made, outermost first, the nodes of its kind inside it."""
        self._open = []

    def pick(self, *options):
        return self.random.choice(options)

    def chance(self, probability):
        return self.random.random() < probability

    def member(self, named):
        """One of a dict's values. Removing other entries does not change which."""
        salt = self.random.getrandbits(32)
        return named[min(named, key=lambda name: random.Random(f"{salt}{name}").random())]

    @contextmanager
    def node(self, kind, depth):
        """Gives the node to make, or None if it was cut out."""
        seed, outer = self.random.getrandbits(48), self.random
        node = self.edits.get(seed, Node(seed, depth))
        if node:
            self.descendants[seed] = []
            for ancestor, its_kind in self._open:
                if its_kind == kind:
                    self.descendants[ancestor].append(node)
        self.random = random.Random(node.seed if node else seed)
        self._open.append((seed, kind))
        try:
            yield node
        finally:
            self._open.pop()
            self.random = outer
