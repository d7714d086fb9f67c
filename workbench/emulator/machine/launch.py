"""One launch of a kernel, which can be played any number of times with the same outcome."""

import contextlib
import functools
import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Final

import numpy as np

from workbench.arrays.adapter import Array
from workbench.data import Draws
from workbench.emulator.errors import KernelError, LaunchError
from workbench.emulator.machine.faults import fault, placed_fault
from workbench.emulator.machine.geometry import Geometry
from workbench.emulator.machine.inputs import Inputs
from workbench.emulator.machine.memory import Memory
from workbench.emulator.machine.scheduler import JOURNAL_MARGIN, advance
from workbench.emulator.machine.services import Services, Stop
from workbench.emulator.machine.state import (
    BLOCK,
    ENTRY,
    SIGHTING,
    STATE,
    WARP,
    Detail,
    Machine,
    Sight,
    Status,
)
from workbench.emulator.ptx.bytecode import LANES, PER_LAUNCH, PER_THREAD, Bytecode, word_of
from workbench.numerics.jit import ieee_mode
from workbench.tensor_cores.gpus import GpuModel, gpu_named

PATIENCE: Final = 30_000_000
SHARED_LIMIT: Final = 48 << 10  # The bytes that a block can have on any GPU.

# By default there are 16 multiprocessors, each with room for 64 warps in up to 32 blocks.
_RESIDENT_WARPS: Final = 16 * 64
_RESIDENT_BLOCKS: Final = 16 * 32
_RESIDENT_LOCAL_BYTES: Final = 1 << 27
_MOST_WARPS: Final = 1 << 14
_JOURNAL: Final = 1 << 12
_BETTER_CHECKED: Final = ("out_of_bounds", "misaligned", "divergent_barrier", "not_in_mask")

Listener = Callable[[Machine, Array], None]


@dataclass(frozen=True)
class Setting:
    """How a launch is run."""

    seed: int = 0
    shared_bytes: int = 0
    resident_blocks: int | None = None
    patience: int = PATIENCE
    gpu: GpuModel = gpu_named("H100")  # noqa: RUF009
    shared_limit: int = SHARED_LIMIT


def resident_by_default(threads: int) -> int:
    return min(_RESIDENT_WARPS // -(-threads // LANES), _RESIDENT_BLOCKS)


class Launch:
    def __init__(
        self,
        program: Bytecode,
        geometry: Geometry,
        inputs: Inputs,
        setting: Setting,
        checked_program: Callable[[], Bytecode] | None = None,
    ) -> None:
        """`checked_program` gives the same kernel, compiled to keep each access at its line."""
        self.program, self.geometry, self.setting = program, geometry, setting
        self._inputs, self._checked_program = inputs, checked_program
        self._check_fit()
        self.places = self._count_places()
        threads = self.places * geometry.warps_per_block * LANES
        self.memory = Memory(
            inputs.snapshot, program, inputs.symbols, setting.shared_bytes, self.places, threads
        )
        names = (each.name for each in program.parameters)
        self._parameters = dict(zip(names, inputs.parameters, strict=True))
        self.steps, self.written = 0, set[int]()  # The addresses of the areas that were written.

    def _check_fit(self) -> None:
        shared, limit = self.program.size_of("shared"), self.setting.shared_limit
        if (shared := shared + self.setting.shared_bytes) > limit:
            raise LaunchError(
                f"a block needs {shared:,} bytes of shared memory, and has {limit:,}",
                kind="shared_memory",
            )
        block, bounds = self.geometry.block, self.program.bounds
        if math.prod(block) > (most := math.prod(bounds.get("maxntid", block))):
            raise LaunchError(f"this kernel was compiled for blocks of at most {most:,} threads")
        if block != (*(wanted := bounds.get("reqntid", block)), 1, 1)[:3]:
            raise LaunchError(f"this kernel was compiled for threads={wanted}, not {block}")
        if (given := len(self._inputs.parameters)) != (count := len(self.program.parameters)):
            raise LaunchError(f"the PTX has {count} parameters; the arguments make {given}")

    def _count_places(self) -> int:
        resident, (blocks, threads) = self.setting.resident_blocks, self.geometry.counts
        if resident is None:
            fitting = _RESIDENT_LOCAL_BYTES // max(self.program.size_of("local") * threads, 1)
            resident = min(resident_by_default(threads), max(fitting, 2))
            resident = blocks if self.program.is_cooperative else resident
        elif self.program.is_cooperative and resident < blocks:
            raise LaunchError(
                f"a grid barrier would hang: it needs all {blocks:,} blocks resident at once,"
                f" and there is room for {resident:,}",
                kind="grid_barrier",
            )
        if (places := min(resident, blocks)) * self.geometry.warps_per_block > _MOST_WARPS:
            most = _MOST_WARPS * LANES
            raise LaunchError(f"the emulator holds {most:,} threads at once; use fewer blocks")
        return places

    @functools.cached_property
    def checked(self) -> "Launch":
        """The launch that findings come from. Only this one's `run` changes the caller's arrays."""
        if self._checked_program is None:
            return self
        program, setting = self._checked_program(), self.setting
        # If no block can wait for another, two at a time show the same races, and are quicker.
        if not (program.code["scope"].any() or program.is_cooperative):
            setting = replace(setting, resident_blocks=min(self.places, 2))
        twin = Launch(program, self.geometry, self._inputs, setting)
        twin.written = self.written | {area.address for area in twin.memory.own_areas}
        return twin

    def _registers(self) -> Array:
        sizes = *self.geometry.grid, *self.geometry.block, self.setting.shared_bytes
        known = self.memory.addresses | dict(zip(PER_LAUNCH, sizes, strict=True))
        for (name, _, size), data in zip(
            self.program.parameters, self._inputs.parameters, strict=True
        ):
            for at in range(0, size, 8):
                known[word_of(name, at)] = int.from_bytes(data[at : at + 8], "little", signed=True)
        constants = [known[c] if isinstance(c, str) else c for c in self.program.constants]
        warps, own = self.geometry.warps_per_block, self.program.registers - len(constants)
        registers = np.zeros((len(constants) + self.places * warps * own, LANES), np.int64)
        registers[: len(constants)] = np.array(constants)[:, None]
        thread = np.arange(warps * LANES).reshape(-1, LANES)
        across, down, _ = self.geometry.block
        lane, warp = thread % LANES, thread // LANES
        index = thread % across, thread // across % down, thread // (across * down)
        by_slot = registers[len(constants) :].reshape(self.places, warps, own, LANES)
        by_slot[:, :, 3 : len(PER_THREAD)] = np.stack([*index, lane, warp, (1 << lane) - 1], axis=1)
        return registers

    def _machine(self, recording: Detail, watched_block: int) -> Machine:
        geometry, constants = self.geometry, len(self.program.constants)
        state, slots = np.zeros(1, STATE), self.places * geometry.warps_per_block
        for name in ("shared_start", "shared_bytes", "local_start", "local_bytes"):
            state[name] = getattr(self.memory, name)
        state[["blocks", "threads", "blocks_x", "blocks_y"]] = *geometry.counts, *geometry.grid[:2]
        state["warps_per_block"] = geometry.warps_per_block
        state[["constants", "own_registers"]] = constants, self.program.registers - constants
        # Numba reads scratch space of its own that it has not filled, so it declares the rest.
        state["local_marks"] = 0xFF if self.program.language == "numba" else 0
        # A checked program takes more steps for the same work.
        state["patience"] = min(self.setting.patience * (8 if recording else 1), 1 << 62)
        state["favour_after"] = self.setting.patience // 2
        state["random"] = Draws(self.setting.seed).words(1).view(np.int64)[0]
        state[["recording", "watched_block"]] = recording, watched_block
        entries = JOURNAL_MARGIN + (self.places + _JOURNAL if recording else 2)
        buffer, marks = self.memory.fresh(self._parameters)
        return Machine(
            state,
            self.program.code,
            self._registers(),
            np.zeros(slots, WARP),
            np.zeros(self.places, BLOCK),
            np.zeros(slots, np.int64),
            self.memory.regions(),
            buffer.view(np.int64),
            marks,
            np.zeros((len(self.program.code), len(Sight)), SIGHTING),
            np.zeros(entries, ENTRY),
        )

    @ieee_mode
    def _play(self, machine: Machine, services: Services, listen: Listener) -> None:
        state = machine.state[0]
        while state["status"] != Status.FINISHED:
            state["recorded"] = 0
            advance(machine)
            listen(machine, machine.journal[: state["recorded"]])
            if state["status"] > Status.SERVING:
                raise fault(self.program, self.geometry, self.memory, machine)
            if state["status"] == Status.SERVING:
                try:
                    services.serve()
                except Stop as stop:
                    raise placed_fault(self.program, self.geometry, machine, *stop.args) from None

    def run(self, is_final: Callable[[KernelError], bool] = bool) -> None:
        """Run the kernel, and update the caller's arrays. Only a final run prints."""
        machine = self._machine(Detail.NOTHING, -1)
        services = Services(self.program, self.memory, self.setting.gpu, machine)
        try:
            self._play(machine, services, lambda *_: None)
        except KernelError as error:
            if not is_final(error):
                services.printed.clear()
                raise
            raise self._worded_better(error) from None
        finally:
            if services.printed:
                print("".join(services.printed), end="", flush=True)
        self.steps, regions = int(machine.state[0]["steps"]), machine.regions
        self.written = set(regions["address"][regions["is_written"] > 0].tolist())
        self.memory.snapshot.write_back(machine.memory.view(np.uint8), machine.marks, self.written)

    def _worded_better(self, error: KernelError) -> KernelError:
        """The optimiser moves and merges accesses, so the checked program knows their lines."""
        if error.kind in _BETTER_CHECKED and self._checked_program:
            with contextlib.suppress(LaunchError):
                _, checked = self.checked.replay(Detail.NOTHING, lambda *_: None)
                return checked if checked and checked.kind == error.kind else error
        return error

    def replay(
        self, recording: Detail, listen: Listener, watched_block: int = -1
    ) -> tuple[Machine, KernelError | None]:
        """Run it again, to its end or its fault.

        `listen` gets the journal in pieces, cut after each turn of the watched block's warps.
        """
        machine = self._machine(recording, watched_block)
        services = Services(self.program, self.memory, self.setting.gpu, machine)
        try:
            self._play(machine, services, listen)
        except KernelError as error:
            return machine, error.with_traceback(None)
        return machine, None
