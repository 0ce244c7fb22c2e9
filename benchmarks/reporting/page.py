"""Rewrites one part's figures in a page of the manual, and leaves the prose around them alone."""

import re
from pathlib import Path

from benchmarks.models import BenchmarkError
from glasswork.support.files import replacing


def places(page: Path) -> list[str]:
    """Returns the parts whose figures the page shows."""
    return re.findall(r"^<!-- ([\w-]+) -->$", page.read_text(encoding="utf-8"), re.MULTILINE)


def publish(page: Path, part: str, text: str) -> None:
    """Replaces what stands between the lines `<!-- PART -->` and `<!-- /PART -->`."""
    opening, closing = f"<!-- {part} -->\n", f"<!-- /{part} -->"
    before, _, rest = page.read_text(encoding="utf-8").partition(opening)
    _, found, after = rest.partition(closing)
    if not found:
        raise BenchmarkError(
            f"{page} has no place for the part {part!r}: expected {opening.strip()}, then {closing}"
        )
    with replacing(page) as file:
        file.write(f"{before}{opening}{text}\n{closing}{after}".encode())
