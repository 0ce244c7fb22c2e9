"""Runs the node tests of the onnx package through `glasswork.onnx.backend`, and counts them.

    python -m tools.conformance [--device reference] [--verbose] [PATTERN]

A case passes only if it ran, and the suite's own comparison accepts its results at the case's tolerances.
One that expects NumPy's own random numbers is unverifiable, if it runs and its types and shapes are right.
Otherwise it is refused, with an UnsupportedError, or it is wrong. The exit status is 1 if any is wrong.
"""

import argparse
import re
import sys
import warnings
from collections import Counter
from collections.abc import Sequence
from enum import Enum
from functools import cache
from typing import NamedTuple

import numpy as np
from onnx import TensorProto, numpy_helper
from onnx.backend.test.case.node import collect_testcases
from onnx.backend.test.case.test_case import TestCase
from onnx.backend.test.runner import Runner

from glasswork.errors import UnsupportedError
from glasswork.onnx import backend
from glasswork.onnx.source import open_model


class Verdict(Enum):
    passed = "passed"
    unverifiable = "unverifiable"
    refused = "refused"
    wrong = "wrong"


class Outcome(NamedTuple):
    verdict: Verdict
    reason: str = ""


@cache
def node_cases() -> list[TestCase]:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return collect_testcases()


def judge(case: TestCase, device: str) -> Outcome:
    try:
        model = backend.prepare(case.model, device)
        for inputs, expected in case.data_sets:
            outputs = model.run(_arrays(inputs))
            if open_model(case.model).signature().draws and _varies(model, inputs, outputs):
                assert [(x.dtype, x.shape) for x in outputs] == [
                    (x.dtype, x.shape) for x in _arrays(expected)
                ]
                return Outcome(Verdict.unverifiable)
            _compare(outputs, _arrays(expected), case)
    except UnsupportedError as error:
        return Outcome(Verdict.refused, _what_is_lacking(str(error)))
    except Exception as error:
        return Outcome(Verdict.wrong, f"{type(error).__name__}: {' '.join(str(error).split())[:400]}")
    return Outcome(Verdict.passed)


def _varies(model: backend.PreparedModel, inputs: list, outputs: Sequence) -> bool:
    """Whether further calls give other results. A few coin tosses may well fall the same way twice."""
    again = (model.run(_arrays(inputs)) for _ in range(20))
    return any(not np.array_equal(a, b) for other in again for a, b in zip(outputs, other, strict=True))


def _compare(outputs: Sequence, expected: Sequence, case: TestCase) -> None:
    """The suite's comparison, one tensor at a time. Given a whole sequence, it trips over a scalar in it."""
    for got, want in zip(outputs, expected, strict=True):
        if isinstance(want, list):
            assert isinstance(got, list), "expected a sequence"
            _compare(got, want, case)
        else:
            Runner.assert_similar_outputs([want], [got], case.rtol, case.atol)


def _arrays(values: list) -> list:
    return [numpy_helper.to_array(x) if isinstance(x, TensorProto) else x for x in values]


def _what_is_lacking(message: str) -> str:
    """The message without the names of layers, so that equal refusals are counted together."""
    first, *listed = message.splitlines()
    return "; ".join(line.split(": ")[0].strip() for line in listed) or first.rpartition("): ")[2]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("pattern", nargs="?", default="", help="only cases whose names match this")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--verbose", action="store_true", help="print each case's verdict")
    arguments = parser.parse_args()
    outcomes = []
    for case in node_cases():
        if re.search(arguments.pattern, case.name):
            outcomes.append(outcome := judge(case, arguments.device))
            if arguments.verbose or outcome.verdict is Verdict.wrong:
                print(outcome.verdict.value, case.name, outcome.reason, flush=True)
    for reason, count in Counter(x.reason for x in outcomes if x.verdict is Verdict.refused).most_common():
        print(f"{count:5} refused: {reason}")
    counts = Counter(x.verdict for x in outcomes)
    print(f"Of {len(outcomes)} on {arguments.device}:", ", ".join(f"{counts[v]} {v.value}" for v in Verdict))
    return 1 if counts[Verdict.wrong] else 0


if __name__ == "__main__":
    sys.exit(main())
