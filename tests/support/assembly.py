"""Reads the inner loops of a kernel's assembly, for any target."""

import re

from glasswork.devices.cpu.llvm import assembly
from glasswork.devices.cpu.targets import find_target

_VECTOR_ON_STACK = re.compile(r"\(%rsp\).*%[xyz]mm|%[xyz]mm.*\(%rsp\)|\b[qdsv]\d+\b.*\[(sp|x29, #-)")


def inner_loops(text):
    """The lines from a label to a branch back to it, where no other such pair lies between."""
    lines, labels, last_end = text.splitlines(), {}, -1
    for number, line in enumerate(lines):
        if label := re.match(r"(\.LBB\w+):", line):
            labels[label[1]] = number
        elif (branch := re.search(r"(\.LBB\w+)$", line)) and branch[1] in labels:
            if labels[branch[1]] > last_end:
                yield lines[labels[branch[1]] : number + 1]
            last_end = number


def instructions(source, target):
    """A function that sets up no frame uses x29 like any other register."""
    text = assembly(source, find_target(target))
    return text if re.search(r"\t(mov|add)\tx29, sp", text) else text.replace("x29", "xn")


def spills(loops):
    return [line for loop in loops for line in loop if _VECTOR_ON_STACK.search(line)]
