"""Serves all that the page shows as JSON documents. There are finitely many, so all can be exported.

A document that cannot be made is an error in its place, and harms no other.
"""

from __future__ import annotations

import json
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import lru_cache
from typing import NamedTuple

from glasswork.errors import Error
from glasswork.ir.choices import Json
from glasswork.trace.model import Trace
from glasswork.view.contents import DocumentFolder, Entry, contents

_ANSWERS_KEPT = 256


class Answer(NamedTuple):
    status: int  # as HTTP has it
    body: bytes  # JSON: the document, or {"error": a sentence}


class Documents:
    def __init__(self, traces: Sequence[Trace]) -> None:
        self._root = contents(traces)
        self.answer = lru_cache(_ANSWERS_KEPT)(self._answer)

    def _answer(self, path: str) -> Answer:
        try:
            entry: Entry | None = self._root
            for name in path.split("/"):
                entry = entry.entries.get(name) if isinstance(entry, DocumentFolder) else None
            if entry is None or isinstance(entry, DocumentFolder):
                return refusal(404, f"There is no document {path}.")
            return Answer(200, encode(entry()))
        except Error as error:
            return refusal(422, str(error))
        except Exception as error:
            return refusal(500, f"{path} could not be made from this trace: {type(error).__name__}: {error}")

    def paths(self) -> Iterator[str]:
        pending: list[tuple[str, Entry]] = [("", self._root)]
        while pending:
            path, entry = pending.pop()
            if not isinstance(entry, DocumentFolder):
                yield path.removeprefix("/")
                continue
            with suppress(Exception):  # The page says which documents it lacks, and shows the others.
                pending += reversed([(f"{path}/{name}", x) for name, x in entry.entries.items()])


def refusal(status: int, message: str) -> Answer:
    return Answer(status, encode({"error": message}))


def encode(data: Json) -> bytes:
    return json.dumps(data, separators=(",", ":"), allow_nan=False).encode()
