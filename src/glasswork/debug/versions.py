"""Finds another version of Glasswork: a git revision of this one, or another environment's installed copy."""

from __future__ import annotations

import os
import shutil
import subprocess
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

from glasswork.errors import OptionError
from glasswork.support.workers import Installation

_PACKAGE = Path(__file__).resolve().parent.parent
# Prints where the package is, and imports none of it.
_LOCATE = (
    "import importlib.util as u; s = u.find_spec('glasswork'); print('glasswork:', s and s.origin or '')"
)
_LOCATE_SECONDS = 60


class Version(NamedTuple):
    name: str
    installation: Installation


def this_version() -> Version:
    return Version("today's compiler", Installation.current())


@contextmanager
def other_version(against: str) -> Iterator[Version]:
    """Finds `against`: a Python's path or a virtual environment, else a revision, else a Python's name."""
    path = Path(os.path.expanduser(against))
    if (path / "pyvenv.cfg").is_file():
        yield _installed(against, path / "bin" / "python")
    elif os.sep in against and path.is_file():
        yield _installed(against, path)
    elif (root := _repository()) and (commit := _commit(root, against)):
        with _worktree(root, commit) as tree:
            package = tree / _PACKAGE.relative_to(root)
            _check_age(against, package)
            name = against if commit.startswith(against) else f"{against} ({commit[:7]})"
            inherited = filter(None, [os.environ.get("PYTHONPATH")])
            yield Version(name, Installation(sys.executable, [str(package.parent), *inherited]))
    elif against.startswith(("python", "pypy")) and (program := shutil.which(against)):
        yield _installed(against, Path(program))
    else:
        where = f"{root} has no such revision" if root else "this copy of Glasswork is not a git checkout"
        raise OptionError(
            f"--against {against}: expected a git revision of Glasswork or another environment's Python, "
            f"but {where}, and there is no such Python."
        )


def _installed(against: str, python: Path) -> Version:
    # The path is not resolved, since a symbolic link's place says which environment it is in.
    installation = Installation(str(python.absolute()))
    try:
        done = _run(installation.command("-c", _LOCATE), installation.environment(), _LOCATE_SECONDS)
    except (OSError, subprocess.TimeoutExpired) as error:
        reason = error.strerror if isinstance(error, OSError) else "it gives no answer"
        raise OptionError(f"--against {against}: expected a Python, but cannot run it: {reason}.") from None
    _, marker, origin = done.stdout.rpartition("glasswork:")
    if done.returncode or not marker:
        raise OptionError(f"--against {against}: expected Python 3.11 or newer, but this is not one.")
    if not origin.strip():
        raise OptionError(f"--against {against}: Glasswork is not installed for this Python.")
    _check_age(against, Path(origin.strip()).parent)
    return Version(against, installation)


def _check_age(against: str, package: Path) -> None:
    if not (package / "debug" / "recompile.py").is_file():
        raise OptionError(
            f"--against {against}: that version of Glasswork is too old to record a replay. "
            "Choose one that has the `replay` command."
        )


def _repository() -> Path | None:
    """Returns the checkout that this package runs from, and not a user's that merely holds a .venv."""
    if not shutil.which("git") or _git(_PACKAGE, "ls-files", "--error-unmatch", "version.py").returncode:
        return None
    return Path(_git(_PACKAGE, "rev-parse", "--show-toplevel").stdout.removesuffix("\n"))


def _commit(root: Path, revision: str) -> str | None:
    found = _git(root, "rev-parse", "--verify", "--quiet", "--end-of-options", f"{revision}^{{commit}}")
    return None if found.returncode else found.stdout.strip()


@contextmanager
def _worktree(root: Path, commit: str) -> Iterator[Path]:
    """Checks a commit out with an index of its own, so that nothing is ever left in the repository."""
    with TemporaryDirectory(prefix="glasswork-revision-") as folder:
        tree, index = Path(folder, "tree"), {"GIT_INDEX_FILE": str(Path(folder, "index"))}
        tree.mkdir()
        for step in (["read-tree", "--no-sparse-checkout", commit], ["checkout-index", "--all"]):
            if (done := _git(root, f"--work-tree={tree}", *step, **index)).returncode:
                raise OptionError(f"--against: git cannot check out {commit[:7]}: {done.stderr.strip()}")
        yield tree


def _git(folder: Path, *arguments: str, **variables: str) -> subprocess.CompletedProcess[str]:
    # In a git hook these would name the user's repository, and not Glasswork's.
    elsewhere = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_COMMON_DIR", "GIT_OBJECT_DIRECTORY")
    environment = {name: text for name, text in os.environ.items() if name not in elsewhere}
    return _run(["git", "-C", str(folder), *arguments], environment | variables)


def _run(
    command: Sequence[str], environment: dict[str, str], timeout: float | None = None
) -> subprocess.CompletedProcess[str]:
    return subprocess.run(
        command,
        env=environment,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        errors="surrogateescape",
        timeout=timeout,
    )
