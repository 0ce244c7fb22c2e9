"""Faults, planted in the code of the tuner's candidates."""

import re

from glasswork.tuner.measure import bench

_DAWDLE = """  br label %before
before:
  br label %idle
idle:
  %k = phi i64 [0, %before], [%next, %idle]
  %next = add i64 %k, 1
  %seen = load volatile i8, ptr %args
  %more = icmp ult i64 %next, 10000000
  br i1 %more, label %idle, label %after
after:
"""
FAULTS = {
    "miscompile": lambda source: source.replace("fadd ", "fsub "),
    "segfault": lambda source: source.replace(
        "  ret i32 0", "  store volatile i8 0, ptr inttoptr (i64 8 to ptr)\n  ret i32 0"
    ),
    "endless loop": lambda source: source.replace("  ret i32 0", "  br label %ever\never:\n  br label %ever"),
    "no store": lambda source: re.sub(r"  store .*\n", "", source),
    "stray store": lambda source: _before_return(source, "%out", -4),
    "store to an input": lambda source: _before_return(source, "%b0", 0),
    "stray scratch": lambda source: _before_return(source, "%scratch", -4),
    "false alarm": lambda source: source.replace("  ret i32 0", "  ret i32 1"),
    "dawdling": lambda source: source.replace("fadd ", "fsub ").replace(
        "  ret i32 0", _DAWDLE + "  ret i32 0"
    ),
    "bad IR": lambda source: source + "nonsense",
}


def _before_return(source, pointer, offset):
    store = f"  %stray = getelementptr i8, ptr {pointer}, i64 {offset}\n  store volatile i32 1, ptr %stray\n"
    return source.replace("  ret i32 0", f"{store}  ret i32 0")


def plant(monkeypatch, fault_for):
    """`fault_for` gives the name of a fault, or None, for the first candidate, the second and so on."""
    finish, seen = bench.Bench.finish, {}

    def faulty(self, draft, *rest):
        fault = fault_for(seen.setdefault(draft.source, len(seen)))
        return finish(self, draft._replace(source=FAULTS[fault](draft.source)) if fault else draft, *rest)

    monkeypatch.setattr(bench.Bench, "finish", faulty)
    monkeypatch.setattr(bench, "PATIENCE_SECONDS", 0.5 if fault_for(2) == "endless loop" else 3)
