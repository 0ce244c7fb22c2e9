"""Notes the settings that a model's programs were compiled under, so that a misfit can be named.

A program's key is a hash, which says only that something differs. The notes are JSON under the model's own
hash, so that every version of Glasswork finds them.
"""

from __future__ import annotations

import hashlib
import json
from collections.abc import Mapping
from typing import TypeAlias

from glasswork.support.cache import Cache
from glasswork.support.wording import listing

Build: TypeAlias = Mapping[str, str]  # each setting's value, as a message shows it


def fingerprint(value: object) -> str:
    """Returns a short stand-in for a setting that is too long to show."""
    return "#" + hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:12]


def note_build(cache: Cache, model: str, build: Build) -> None:
    kind, key = f"builds/{model}", fingerprint(build)[1:]
    if cache.get(kind, key) is None:
        cache.put(kind, key, json.dumps(build).encode())


def describe_other_build(cache: Cache, model: str, build: Build) -> str | None:
    """Says how the nearest of the model's builds differs from this one, if the cache has only others."""
    kind = f"builds/{model}"
    noted = [json.loads(data) for key in cache.keys(kind) if (data := cache.get(kind, key))]
    if not noted or build in noted:
        return None
    differences = [[name for name in build if other.get(name) != build[name]] for other in noted]
    names = min(differences, key=len)
    nearest = [other for other, differing in zip(noted, differences, strict=True) if differing == names]
    return listing(
        f"{name} {' or '.join(sorted({str(x.get(name)) for x in nearest}))} (here it is {build[name]})"
        for name in names
    )
