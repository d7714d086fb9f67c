"""One call of a function, expanded in place: what its names mean, and where its instructions go.

A statement that is not understood in full becomes an instruction that stops the run and names it,
so that it is never skipped.
"""

import collections
import functools
import re
from collections.abc import Callable
from typing import Any, Final, NamedTuple

from workbench.emulator.errors import KernelError, Location
from workbench.emulator.ptx.assembler import Assembler
from workbench.emulator.ptx.bytecode import (
    BFLOAT,
    GRID_WORKSPACE,
    LANES,
    PER_LAUNCH,
    PER_THREAD,
    Approximation,
    Code,
    Operand,
)
from workbench.emulator.ptx.parser import PtxLine, Variable, split_operands

MOST_INSTRUCTIONS: Final = 500_000

GROUPS_MEMORY: Final = "the shared memory of cooperative groups"
_NUMBER: Final = re.compile(r"-?(?:0[xXfFdD][0-9a-fA-F]+|[0-9]+)U?")
_SPECIAL: Final = re.compile(
    r"%(?:[a-z_]+(?:\.[xyz])?|clock64|envreg\d+|pm\d(_64)?|reserved_smem\w+)"
)
_TYPE: Final = re.compile(
    r"[bsu](8|16|32|64)|f(32|64)|(b?f16|[su]16|f32)(x2)?|tf32|e(4m3|5m2)(x2)?|pred"
)


def check_size(instructions: int) -> None:
    if instructions > MOST_INSTRUCTIONS:
        raise KernelError(f"the emulator takes up to {MOST_INSTRUCTIONS:,} instructions")


def understand(is_known: object) -> None:
    """The expansion turns the error into an instruction that names the statement."""
    if not is_known:
        raise ValueError


class Type(NamedTuple):
    name: str

    @property
    def bits(self) -> int:
        return 64 if self.name == "pred" else int(self.name.lstrip("bfsu"))

    @property
    def is_float(self) -> bool:
        return "f" in self.name

    @property
    def is_pair(self) -> bool:
        return self.name.endswith("x2")

    @property
    def half(self) -> "Type":
        return Type(self.name.removesuffix("x2"))

    @property
    def format(self) -> int:
        return BFLOAT if self.name == "bf16" else self.bits

    @property
    def as_integer(self) -> dict[str, Any]:
        return {"bits": self.bits, "signed": self.name[0] == "s"}

    @property
    def as_float(self) -> dict[str, Any]:
        return {"bits": self.format, "to_bits": self.format}


class Mnemonic:
    """A mnemonic such as `add.rn.f32`. Each of its modifiers has to be asked for by someone."""

    def __init__(self, mnemonic: str) -> None:
        self.mnemonic = mnemonic
        self.name, *self._left = mnemonic.split(".")

    def has(self, *modifiers: str) -> str:
        """Take the first of these that is present, if any is."""
        found = next((each for each in self._left if each in modifiers), "")
        if found:
            self._left.remove(found)
        return found

    def matching(self, pattern: str) -> list[str]:
        """Take all that match."""
        return [self.has(each) for each in self._left[:] if re.fullmatch(pattern, each)]

    def type(self) -> Type:
        """Take the last type."""
        return Type(self._left.pop([k for k, w in enumerate(self._left) if _TYPE.fullmatch(w)][-1]))

    def vector(self, text: str) -> list[str]:
        """The registers of a load or a store."""
        elements = listed(text)
        understand(len(elements) == int(self.has("v2", "v4", "v8")[1:] or 1))
        return elements

    def finish(self) -> None:
        understand(not self._left)


def listed(text: str) -> list[str]:
    return split_operands(text.strip("{}()"))


Family = Callable[["Expansion", Mnemonic, list[str]], None]  # Decodes a statement.


class Expansion:
    """Its registers and labels get a `prefix` of their own.

    `names` has what stands for a parameter or a variable here, and `site` the calls that led here.
    """

    def __init__(
        self,
        out: Assembler,
        decode: Family,
        name: str,
        prefix: str,
        names: dict[str, str],
        site: tuple[str, ...] = (),
    ) -> None:
        self.out, self.decode, self.name, self.prefix, self.names = out, decode, name, prefix, names
        self.function, self._calls = out.module.functions[name], site
        self.statement, self.location = PtxLine("", []), Location("", 0)
        self.guard: dict[str, Any] = {}
        labels = (each.operands[0] for each in self.function.body if each.mnemonic == ":")
        self._labels = collections.Counter(labels)

    @property
    def site(self) -> tuple[str, ...]:
        return *self._calls, *self.statement.site

    @functools.cached_property
    def writers(self) -> dict[str, list[PtxLine]]:
        """The statements that have each register as their first operand."""
        found = collections.defaultdict(list)
        for each in self.function.body:
            found["".join(each.operands[:1])].append(each)
        return found

    def expand(self, caller: Location) -> None:
        """With no lines of a source, `caller` is line 0 of the PTX, whose own lines then serve."""
        for statement in self.function.body:
            self.statement, self.guard = statement, {}
            own = caller._replace(line=statement.number) if caller.is_ptx else caller
            self.location = statement.location or own
            check_size(start := len(self.out.rows))
            try:
                if statement.guard:
                    guard = self.operand(statement.guard.lstrip("!"))
                    self.guard = {"guard": guard, "guard_is_negated": statement.guard[0] == "!"}
                self.decode(self, form := Mnemonic(statement.mnemonic), statement.operands)
                form.finish()
            except (ValueError, LookupError):
                del self.out.rows[start:]
                text = f"{statement.mnemonic} {', '.join(statement.operands)}"
                text = " ".join(re.sub(r"\$\d+\$", "", text).split())
                self.refuse(f"the emulator does not know the instruction `{text:.200}`")
        self.guard = {}
        self.mark(f"{self.prefix}return")

    def emit(self, code: Code, *operands: Operand, **fields: Any) -> None:
        """The operands are the result, then up to four inputs."""
        named = dict(zip("dabce", operands, strict=False))
        named = {field: each for field, each in (named | fields).items() if each is not None}
        understand(not any(self._is_fixed(named[field]) for field in "dp" if field in named))
        self.out.emit(code, self.location, **self.guard | named)

    def step(self, code: Code, *inputs: Operand, **fields: Any) -> str:
        """A step on the way to a result, by default on all 64 bits."""
        self.emit(code, result := self.temporary(), *inputs, **{"bits": 64} | fields)
        return result

    def temporary(self) -> str:
        return f"temporary {next(self.out.counter)}"

    def mark(self, label: str) -> None:
        self.out.labels[label] = len(self.out.rows)

    def label(self, text: str) -> str:
        understand(self._labels[text] == 1)  # Inline PTX can repeat one, in its own braces.
        return self.prefix + text

    def detail(self, *detail: Any) -> int:
        return self.out.number("details", detail)

    def refuse(self, reason: str, kind: str = "unsupported", **fields: Any) -> None:
        self.emit(Code.REFUSE, offset=self.detail(kind, reason), **fields)

    def approximate(self, what: str) -> None:
        self.out.approximations[Approximation(what, self.location)] = None

    def _is_fixed(self, name: Operand) -> bool:
        is_special = name in PER_THREAD or name in PER_LAUNCH
        return is_special or isinstance(name, int) or name in self.out.variables

    def operand(self, text: str) -> Operand:
        if _NUMBER.fullmatch(text):
            value = int(re.sub("^0[fFdD]", "0x", text.rstrip("U")), 0)
            return (value + 2**63) % 2**64 - 2**63
        if self._is_fixed(text):
            return self.names.get(text, text)
        if text[0] == "!" != text[1]:
            return self.step(Code.XOR, self.operand(text[1:]), 1)
        if text == "WARP_SZ" or _SPECIAL.fullmatch(text):
            return self._special(text)
        if text[0] == "%" or text == "_" or self._declaration(text) is not None:
            understand(re.fullmatch(r"%?[\w$]+", text))
            return self.prefix + text
        if text in self.out.code_addresses:
            return self.out.code_addresses[text]
        # A kernel's parameter whose address is taken is in memory too.
        size = self.function.sizes[text]
        understand(self.name == self.out.entry)
        self.out.variables[text] = Variable("param", size, title="a parameter")
        return text

    def _declaration(self, register: str) -> bool | None:
        declared = self.function.registers
        return declared.get(register, declared.get(register.rstrip("0123456789")))

    def _special(self, text: str) -> Operand:
        if text == "WARP_SZ":
            return LANES
        if text == "%reserved_smem_offset_1":  # Where a group of several warps keeps its barriers.
            self.out.variables[GROUPS_MEMORY] = Variable("shared", 512, title=GROUPS_MEMORY)
            return GROUPS_MEMORY
        if text in ("%envreg1", "%envreg2"):  # The halves of the address that grid.sync() uses.
            return self.step(Code.SHIFT_RIGHT, GRID_WORKSPACE, 32 if text[-1] == "1" else 0)
        if text not in ("%lanemask_eq", "%lanemask_le", "%lanemask_ge", "%lanemask_gt"):
            understand(self._declaration(text) is not None)
            return self.prefix + text
        own = self.step(Code.ADD, "%lanemask_lt", 1)
        low = "%lanemask_lt" if text.endswith("ge") else self.step(Code.OR, own, "%lanemask_lt")
        return own if text.endswith("eq") else self.step(Code.XOR, low, -("_g" in text))

    def address(self, text: str) -> tuple[Operand, int]:
        """The register that a `[base+offset]` starts from, as 64 bits, and the offset."""
        base, offset = split_address(text)
        address = self.operand(base)
        if self._declaration(base):
            address = self.step(Code.MOVE, address, bits=32)
        return address, offset


def split_address(text: str) -> tuple[str, int]:
    base, _, offset = text.strip("[] \t").partition("+")
    number = int(offset or "0", 0)
    understand(text[0] == "[" and abs(number) < 2**62)
    return base.strip(), number
