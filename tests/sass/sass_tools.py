"""Reads nvdisasm's listing, and finds in a kernel what its source cannot show."""

import re
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby
from typing import NamedTuple

INSTRUCTION = re.compile(r"\s+/\*(\w+)\*/\s+(@!?\w+ )?\s*([\w.]+)(.*);")
WAIT = "ACQBULK"  # griddepcontrol.wait
COPY = r"LDGSTS|UBLKCP|UTMALDG"
COHERENT_LOAD = r"LDG?\..*STRONG\.GPU"  # ld.global.cg, by which a block reads what others wrote


class Instruction(NamedTuple):
    address: str
    is_conditional: bool
    opcode: str
    operands: str

    def is_a(self, pattern):
        return re.match(rf"({pattern})\b", self.opcode) is not None

    @property
    def registers(self):
        return [int(number) for number in re.findall(r"\bR(\d+)", self.operands)]

    @property
    def words(self):
        """Of 32 bits, that a load brings each thread."""
        bits = re.search(r"\.(64|128|256)\b", self.opcode)
        return int(bits[1]) // 32 if bits else 1


class Merge(NamedTuple):
    """The coherent loads between two barriers."""

    address: str
    loads: int
    in_flight: int  # at most
    round_trips: int  # in one pass
    repeats: bool
    stores: bool  # in its innermost loop, whose passes are then for different results


@dataclass
class Kernel:
    code: list[Instruction]
    labels: dict[str, int]

    def find(self, pattern):
        return [i for i, instruction in enumerate(self.code) if instruction.is_a(pattern)]

    def targets(self, i):
        """A call counts as a branch that may not be taken."""
        if not self.code[i].is_a("BRA|BRX|CALL"):
            return []
        return [
            self.labels[name]
            for name in re.findall(r"\.L_x_\d+|\$[\w$]+", self.code[i].operands)
            if name in self.labels
        ]

    @cached_property
    def successors(self):
        def goes_on(instruction):
            is_plain = not instruction.is_conditional and not re.match(r"\s*[!~]?U?[PR]\d", instruction.operands)
            return not (is_plain and instruction.is_a("BRA|EXIT|BPT")) and not instruction.is_a("RET")

        last = len(self.code) - 1
        return [self.targets(i) + [i + 1] * (i < last and goes_on(each)) for i, each in enumerate(self.code)]

    def reach(self, starts, stops=frozenset()):
        """All that can run from `starts` on, up to and without `stops`."""
        seen, pending = set(), list(starts)
        while pending:
            if (i := pending.pop()) not in seen and i not in stops:
                seen.add(i)
                pending += self.successors[i]
        return seen

    def repeats(self, i, stops=frozenset()):
        return i in self.reach(self.successors[i], stops)

    def fetches_before_wait(self):
        """The copies and the loads of 16 bytes or more that can be under way when a thread waits."""
        waits = set(self.find(WAIT))
        fetches = self.find(COPY) + [i for i in self.find("LDG") if self.code[i].words >= 4]
        return [self.code[i] for i in self.reach([0], waits).intersection(fetches) if waits & self.reach([i])]

    def retry_loops(self):
        """Compare-and-swaps that repeat, as the assembler makes of an atomic that the card lacks."""
        return [self.code[i] for i in self.find(r"ATOM\w*\..*CAST?") if self.repeats(i)]

    def loop_stores(self, i):
        loops = [range(target, end) for end in range(i, len(self.code)) for target in self.targets(end) if target <= i]
        return any(self.code[j].is_a("STG|STS") for j in min(loops, key=len, default=()))

    def merge_in(self, indices, barriers):
        """A load is in flight until an instruction names its result or a later load's, since they return in order."""
        loads = [i for i in indices if self.code[i].is_a(COHERENT_LOAD)]
        if not loads:
            return None
        pending, most, round_trips, waited_at = [], 0, 0, -1
        for i in range(loads[0], indices[-1] + 1):
            instruction = self.code[i]
            named = set(instruction.registers[i in loads :])
            if needed := [n for n, (_, results) in enumerate(pending) if results & named]:
                if pending[needed[-1]][0] > waited_at:
                    round_trips, waited_at = round_trips + 1, i
                del pending[: needed[-1] + 1]
            if i in loads:
                first = instruction.registers[0]
                pending.append((i, set(range(first, first + instruction.words))))
                most = max(most, len(pending))
        round_trips += bool(pending) and pending[-1][0] > waited_at
        repeats = any(self.repeats(i, barriers) for i in loads)
        return Merge(self.code[loads[0]].address, len(loads), most, round_trips, repeats, self.loop_stores(loads[0]))

    def merges(self):
        barriers = set(self.find("BAR|ATOMG?|MEMBAR"))
        runs = (
            list(run) for is_barrier, run in groupby(range(len(self.code)), barriers.__contains__) if not is_barrier
        )
        return [merge for run in runs if (merge := self.merge_in(run, barriers))]


def parse(listing):
    """By kernel."""
    kernels = {}
    for line in listing.splitlines():
        if line.startswith(".text."):
            kernel = kernels[line[len(".text.") : -1]] = Kernel([], {})
        elif kernels and (found := INSTRUCTION.match(line)):
            kernel.code.append(Instruction(found[1], bool(found[2]), found[3], found[4]))
        elif kernels and line.endswith(":"):
            kernel.labels[line[:-1]] = len(kernel.code)
    return kernels
