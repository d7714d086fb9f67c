"""Say in words why a run stopped."""

import collections
from typing import TYPE_CHECKING

from workbench.backends.emulator.machine import Machine, Status
from workbench.backends.emulator.program import LANES, Code
from workbench.backends.errors import KernelError

if TYPE_CHECKING:
    from workbench.backends.emulator.launch import Launch


def _whereabouts(launch: "Launch", machine: Machine) -> str:
    """How many threads are at each line."""
    counts: collections.Counter[tuple[str, int]] = collections.Counter()
    for warp in machine.warps:
        alive, waiting = int(warp["alive"]), int(warp["meeting"] | warp["parked"])
        for lane, pc in enumerate(warp["pcs"].tolist()):
            if alive >> lane & 1:
                waits = waiting >> lane & 1
                at = int(machine.code["location"][pc - waits])
                counts["waiting" if waits else "running", at] += 1
    places, commonest = launch.program.locations, counts.most_common(4)
    return "".join(f"\n  {count:,} {doing} at {places[at]}" for (doing, at), count in commonest)


def _stalled(launch: "Launch", machine: Machine) -> str:
    state = machine.state[0]
    if state["status"] == Status.DEADLOCK:
        problem = "deadlock: every thread that is left waits for one that will never come."
    elif state["steps"] - state["last_change"] > state["patience"] // 2:
        problem = (
            f"deadlock or endless loop: in {state['patience'] // 2:,} steps no thread has finished"
            " or changed memory."
        )
    else:
        problem = f"endless loop: no thread has finished in {state['patience']:,} steps."
    if unstarted := launch.blocks - state["started"]:
        problem += (
            f" Only {launch.places:,} blocks are resident,"
            f" and {unstarted:,} cannot start until one ends."
        )
    if state["status"] == Status.ENDLESS:
        problem += " If the kernel is just long, raise max_steps."
    return f"{problem} Threads:{_whereabouts(launch, machine)}"


def explain(launch: "Launch", machine: Machine) -> KernelError:
    state = machine.state[0]
    status, pc, address = Status(state["status"]), int(state["pc"]), int(state["address"])
    if status in (Status.DEADLOCK, Status.ENDLESS):
        return KernelError(_stalled(launch, machine))
    place, warp = divmod(int(state["slot"]), launch.warps_per_block)
    block, instruction = machine.blocks[place], machine.code[pc]
    who = launch.thread_name(int(block["number"]), warp * LANES + int(state["lane"]))
    if status is Status.REFUSED:
        problem = launch.program.refusals[instruction["offset"]]
    elif status is Status.NOT_A_MEMBER:
        problem = f"{who} takes part in a shuffle or vote whose mask leaves it out"
    elif status is Status.DIVERGENT_BARRIER:
        others = f"{block['exited']} have left the kernel"
        if not block["exited"]:
            elsewhere = launch.program.location(block["barrier"])
            others = f"{block['parked']} wait at another, at {elsewhere}"
        problem = (
            f"divergent barrier: all {launch.threads} threads of block {block['number']} must reach"
            f" it, but {others}"
        )
    else:
        area = launch.memory.area_at(address)
        area = area._replace(itemsize=area.itemsize or int(instruction["bits"]) // 8)
        verb = "reads" if instruction["code"] == Code.LOAD else "writes"
        if status is Status.MISALIGNED:
            problem = (
                f"misaligned access: {who} {verb} {instruction['alignment']} bytes at byte"
                f" {address - area.address:,} of {area.name}"
            )
        elif area.address:
            problem = (
                f"out of bounds: {who} {verb} {area.describe(address - area.address)},"
                f" which has {area.size // area.itemsize:,}"
            )
        else:
            problem = f"out of bounds: {who} {verb} far outside every array"
    return KernelError(f"{problem}\n  at {launch.program.location(pc)}")
