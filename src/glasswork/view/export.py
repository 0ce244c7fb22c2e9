"""Writes the page, its code and every document as one HTML file, which loads nothing from anywhere.

Documents are packed in compressed bundles, which the page opens as it needs them. They are in base 64, so
no name from a model can be read as markup.
"""

from __future__ import annotations

import gzip
import hashlib
import re
from base64 import b64encode
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from graphlib import TopologicalSorter
from pathlib import Path

from glasswork.support.outputs import PAGE, writing
from glasswork.support.system.host import usable_cores
from glasswork.view.assets import assets
from glasswork.view.documents import Documents, encode

_BUNDLE_BYTES = 500_000  # before compression: opened in a few milliseconds, and large enough to pack well

_IMPORT = re.compile(r'^import (\{[^}]*\}) from "\./([\w.-]+)";$', re.MULTILINE)
_EXPORT = re.compile(r"^export (?=(?:async )?(?:function|const|class) (\w+))", re.MULTILINE)
_STYLESHEET = re.compile(r'^<link rel="stylesheet" href="([\w.-]+)">\n', re.MULTILINE)
_SCRIPT = '<script type="module" src="main.js"></script>'


def export_page(documents: Documents, path: Path) -> None:
    page, script = assets()["index.html"], _joined_modules()
    style = "".join(assets()[name] for name in _STYLESHEET.findall(page))
    policy = f"default-src 'none'; script-src {_hash(script)}; style-src {_hash(style)}; img-src data:; "
    policy += "base-uri 'none'; form-action 'none'; require-trusted-types-for 'script'"
    icon = f"data:image/svg+xml;base64,{b64encode(assets()['icon.svg'].encode()).decode()}"
    parts = [f"<style>{style}</style>", *_packed(documents), f'<script type="module">{script}</script>']
    page = _STYLESHEET.sub("", page).replace("icon.svg", icon)
    page = page.replace("<title>", f'<meta http-equiv="Content-Security-Policy" content="{policy}">\n<title>')
    with writing(path, PAGE) as file:
        file.write(page.replace(_SCRIPT, "\n".join(parts)).encode())


def _joined_modules() -> str:
    """Joins the modules in one script, where each becomes a function that returns its exports."""
    sources = {name: text for name, text in sorted(assets().items()) if name.endswith(".js")}
    needs = {name: [needed for _, needed in _IMPORT.findall(text)] for name, text in sources.items()}
    parts = ["const modules = {};"]
    for name in TopologicalSorter(needs).static_order():
        body = _EXPORT.sub("", _IMPORT.sub(r'const \1 = modules["\2"];', sources[name]))
        exports = ", ".join(_EXPORT.findall(sources[name]))
        parts.append(f'modules["{name}"] = (() => {{\n{body}return {{ {exports} }};\n}})();')
    return "\n".join(parts)


def _packed(documents: Documents) -> Iterator[str]:
    """Yields the bundles, and last the table of which bundle holds each document."""
    paths = list(documents.paths())
    table: dict[str, int] = {}
    entries: list[bytes] = []
    number = size = 0
    pool = ThreadPoolExecutor(usable_cores())  # Much of the time goes in waiting for LLVM's processes.
    try:
        for path, answer in zip(paths, pool.map(documents.answer, paths), strict=True):
            entries.append(encode(path) + b":" + answer.body)
            table[path], size = number, size + len(entries[-1])
            if size > _BUNDLE_BYTES or path == paths[-1]:
                yield _element(f"bundle-{number}", b"{" + b",".join(entries) + b"}")
                entries, number, size = [], number + 1, 0
    finally:
        pool.shutdown(cancel_futures=True)
    yield _element("bundles", encode(table))


def _element(name: str, data: bytes) -> str:
    packed = b64encode(gzip.compress(data, mtime=0)).decode()
    return f'<script type="application/gzip" id="{name}">{packed}</script>'


def _hash(text: str) -> str:
    return f"'sha256-{b64encode(hashlib.sha256(text.encode()).digest()).decode()}'"
