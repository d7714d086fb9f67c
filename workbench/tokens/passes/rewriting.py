"""Take a kernel's tokens out, and put in those that its waits call for."""

import collections
import dataclasses
import itertools
from collections.abc import Iterable

from workbench.tokens.ir.arguments import Binding
from workbench.tokens.ir.operations import Kernel, Operation, Region, walk
from workbench.tokens.ir.statements import split_types
from workbench.tokens.passes.addresses import Site, find_sites
from workbench.tokens.passes.policies import Wait, find_waits

Tokens = dict[Site, str]  # For each site that has been passed, the token of all its runs so far.
Exits = dict[str, tuple[tuple[str, ...], list[Site], Tokens]]


def _tiles(items: Iterable[str], types: Iterable[str]) -> tuple[str, ...]:
    return tuple(item for item, kind in zip(items, types, strict=True) if kind != "token")


class _Rewriter:
    def __init__(self, kernel: Kernel, sites: list[Site], waits: list[list[Wait]]) -> None:
        self._sites = {site.operation: site for site in sites}
        self._waits = waits
        self._last_user: dict[Site, int] = {}
        self._carriers: dict[Site, set[Operation]] = collections.defaultdict(set)
        for user, (site, loop) in ((k, wait) for k, each in enumerate(waits) for wait in each):
            if loop is None:
                self._last_user[site] = user
            else:
                self._carriers[site].add(loop.operation)
        taken = set(kernel.body.arguments)
        for operation in walk(kernel.body):
            taken.update(operation.results, *(region.arguments for region in operation.regions))
        self._names = (name for k in itertools.count() if (name := f"%after{k}") not in taken)
        self.root = next(self._names)
        self._carried: dict[Operation, Tokens] = {}  # Of the loops that it is inside.

    def _joined(self, tokens: Iterable[str | None], into: list[Operation], line: int) -> str:
        names = tuple(dict.fromkeys(each for each in tokens if each and each != self.root))
        if len(names) < 2:
            return names[0] if names else self.root
        joined = next(self._names)
        into.append(Operation("join_tokens", (joined,), names, ", ".join(names), "token", line))
        return joined

    def region(self, region: Region, passed: Tokens, exits: Exits) -> list[Operation]:
        """`exits` has, for each way out, its old types, the sites that it hands on, and theirs."""
        into: list[Operation] = []
        for operation in region.operations:
            if operation.name in exits:
                into.append(self._exit(operation, passed, exits, into))
            elif operation.name in ("for", "loop", "if"):
                into.append(self._structure(operation, passed, exits))
            elif site := self._sites.get(operation):
                tokens = [
                    passed.get(other) if loop is None else self._carried[loop.operation][other]
                    for other, loop in reversed(self._waits[site.number])
                ]
                token = self._joined(tokens, into, operation.line)
                into.append(dataclasses.replace(operation, token=token))
                passed[site] = operation.results[-1]
            elif operation.name not in ("make_token", "join_tokens"):
                into.append(operation)
        return into

    def _exit(
        self, end: Operation, passed: Tokens, exits: Exits, into: list[Operation]
    ) -> Operation:
        types, sites, so_far = exits[end.name]
        tokens = [self._joined((so_far.get(s), passed.get(s)), into, end.line) for s in sites]
        operands = (*_tiles(end.operands, types), *tokens)
        kinds = ", ".join([*_tiles(types, types), *["token"] * len(tokens)])
        return dataclasses.replace(end, operands=operands, text=", ".join(operands), types=kinds)

    def _structure(self, old: Operation, passed: Tokens, exits: Exits) -> Operation:
        """A loop or a branch hands on a token for each site inside that something waits for."""
        inside = [s for region in old.regions for op in walk(region) if (s := self._sites.get(op))]
        loops = {old, *self._carried}
        sites = [
            site
            for site in inside
            if self._last_user.get(site, -1) > inside[-1].number or self._carriers[site] & loops
        ]
        tokens, new = ("token",) * len(sites), dataclasses.replace(old)
        new.carried = _tiles(old.carried, old.carried) + tokens
        if old.name == "if":
            inner: Exits = {**exits, "yield": (old.carried, sites, {})}
            bodies = [self.region(region, dict(passed), inner) for region in old.regions]
            new.regions = tuple(Region((), body) for body in bodies)
        else:
            types = old.carried if old.name == "for" else split_types(old.types)
            [region], own = old.regions, (3, 1) if old.name == "for" else (0, 0)
            so_far = self._carried[old] = {site: next(self._names) for site in sites}
            inner = {"continue": (types, sites, so_far), "break": (old.carried, sites, so_far)}
            body = self.region(region, dict(passed), inner)
            del self._carried[old]
            names = region.arguments[: own[1]] + _tiles(region.arguments[own[1] :], types)
            new.regions = (Region((*names, *so_far.values()), body),)
            new.operands = old.operands[: own[0]] + _tiles(old.operands[own[0] :], types)
            new.operands += (self.root,) * len(sites)
            if old.name == "loop":
                new.types = ", ".join(_tiles(types, types) + tokens)
        passed |= {site: next(self._names) for site in sites}
        new.results = (*_tiles(old.results, old.carried), *(passed[site] for site in sites))
        return new


def rethreaded(kernel: Kernel, binding: Binding, policy: str) -> Kernel:
    sites = find_sites(kernel, binding)
    rewriter = _Rewriter(kernel, sites, find_waits(sites, policy))
    root = Operation("make_token", (rewriter.root,), types="token", line=1)
    operations = [root, *rewriter.region(kernel.body, {}, {})]
    return kernel._replace(body=Region(kernel.body.arguments, operations))
