"""Finds "hf:OWNER/NAME[@REVISION][/FILE]" with the Hugging Face hub's client, which downloads and caches it.

The client is slow to import. So where it would not ask the hub, which is for a commit and in offline mode,
its cache is looked into directly, by the documented layout.
"""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path, PurePosixPath
from urllib.parse import unquote

from glasswork.errors import MissingFileError, ModelError
from glasswork.support.reading import stays_inside

PREFIX = "hf:"
_NAME = re.compile(
    r"hf:(?P<repository>\w[\w.-]*/\w[\w.-]*)(@(?P<revision>[^/]+))?(/(?P<file>.+)?)?", re.ASCII
)
_TRUE = ("1", "ON", "YES", "TRUE")  # as the client reads its variables
_COMMIT = re.compile(r"[0-9a-f]{40}")


def find(name: str, usual: Sequence[str]) -> tuple[Path, Callable[[str], Path]]:
    """Returns the model's path, and a function that finds its other files in the same commit.

    A name with no file means the first of the `usual` ones that the repository has, whatever is cached.
    """
    match = _NAME.fullmatch(name)
    revision = unquote(match["revision"] or "main") if match else ""
    if not match or not stays_inside(revision) or not stays_inside(match["file"] or ""):
        raise ModelError("a name on the hub has the form hf:OWNER/NAME[@REVISION][/FILE]")
    repository = match["repository"]
    found = _fetch(repository, revision, [match["file"]] if match["file"] else list(usual))
    if found is None:
        wanted = match["file"] or " or ".join(usual)
        offer = _offer(repository, revision, PurePosixPath(usual[0]).suffix)
        raise MissingFileError(f"the hub has no {wanted} in this repository. {offer}")
    file, path = found
    commit = _commit_of(file, path)

    def locate(data: str) -> Path:
        found = _fetch(repository, commit, [str(file.parent / data)])
        if found is None:
            raise MissingFileError(f"its external data file {data!r} is not in the repository")
        return found[1]

    return path, locate


def _cache_folder() -> Path:
    caches = os.environ.get("XDG_CACHE_HOME", "~/.cache")
    home = os.environ.get("HF_HOME", f"{caches}/huggingface")
    folder = os.environ.get("HF_HUB_CACHE", os.environ.get("HUGGINGFACE_HUB_CACHE", f"{home}/hub"))
    return Path(os.path.expandvars(os.path.expanduser(folder))).absolute()


def _is_offline() -> bool:
    return (os.environ.get("HF_HUB_OFFLINE") or os.environ.get("TRANSFORMERS_OFFLINE", "")).upper() in _TRUE


def _commit_of(file: PurePosixPath, path: Path) -> str:
    return path.parents[len(file.parts) - 1].name


def _fetch(repository: str, revision: str, files: list[str]) -> tuple[PurePosixPath, Path] | None:
    """Returns the first of `files` that the repository has, and its path in the cache."""
    held = next((file for file in files if _cached(repository, revision, file)), None)
    is_settled = _is_offline() or _COMMIT.fullmatch(revision) is not None
    # Asking for a file that is cached finds where a branch is now, and still works if the hub is down.
    if held and not is_settled and (path := _download(repository, revision, held)):
        revision, is_settled = _commit_of(PurePosixPath(held), path), True
    for file in files:
        if is_settled and _cached(repository, revision, file, among=".no_exist"):
            continue
        try:
            path = (is_settled and _cached(repository, revision, file)) or _download(
                repository, revision, file
            )
        except MissingFileError as error:
            if held is None or files.index(held) <= files.index(file):
                raise
            raise MissingFileError(
                f"the cache has {held}, but the hub cannot be asked whether {file} exists, which would come "
                f"first. Add /{held} to the name"
            ) from error
        if path:
            return PurePosixPath(file), path
    return None


def _cached(repository: str, revision: str, file: str, among: str = "snapshots") -> Path | None:
    """Returns a file's path in the cache, or None. ".no_exist" lists the files that a commit lacks."""
    folder = _cache_folder() / f"models--{repository.replace('/', '--')}"
    try:
        commit = revision if _COMMIT.fullmatch(revision) else (folder / "refs" / revision).read_text().strip()
        path = folder / among / commit / file
        return path if path.is_file() else None
    except (OSError, UnicodeError):
        return None


def _download(repository: str, revision: str, file: str) -> Path | None:
    """Downloads a file, with the client's own progress bar. Returns None if the hub has no such file."""
    from huggingface_hub import errors, hf_hub_download

    with _hub_errors(revision):
        try:
            return Path(
                hf_hub_download(
                    repository,
                    file,
                    revision=revision,
                    cache_dir=_cache_folder(),
                    local_files_only=_is_offline(),
                )
            )
        except (errors.RepositoryNotFoundError, errors.RevisionNotFoundError):
            raise
        except (errors.HfHubHTTPError, errors.LocalEntryNotFoundError) as error:
            # A mirror's plain 404 comes as the cause of a failure to find the file locally.
            answer = error.__cause__ if isinstance(error, errors.LocalEntryNotFoundError) else error
            if isinstance(answer, errors.HfHubHTTPError) and answer.response.status_code == 404:
                return None
            raise


def _offer(repository: str, revision: str, suffix: str) -> str:
    import huggingface_hub

    if _is_offline():
        return "That is what the cache says, and offline mode is on"
    try:
        with _hub_errors(revision):
            files = huggingface_hub.list_repo_files(repository, revision=revision)
    except MissingFileError:
        return "Its files could not be listed, so check its name and revision too"
    models = sorted(file for file in files if file.endswith(suffix))
    kind = "ONNX" if suffix == ".onnx" else suffix[1:]
    return f"Its {kind} files are:\n  " + "\n  ".join(models) if models else f"It has no {kind} files"


@contextmanager
def _hub_errors(revision: str) -> Iterator[None]:
    from huggingface_hub import errors

    try:
        yield
    except errors.RevisionNotFoundError:
        raise MissingFileError(f"the repository has no revision {revision!r}") from None
    except errors.GatedRepoError as error:
        reason = f". The hub says: {error.server_message}" if error.server_message else ""
        raise MissingFileError(
            f"the repository is gated, so it needs `hf auth login` with an account that has access{reason}"
        ) from None
    except errors.RepositoryNotFoundError:
        raise MissingFileError(
            "the hub has no such repository, or it is private and needs `hf auth login`"
        ) from None
    except Exception as error:  # the client lets through the errors of whichever HTTP library it is built on
        cause = error.__cause__ or error
        reason = str(cause).strip().partition("\n")[0] or type(cause).__name__
        raise MissingFileError(f"it is not in the local cache, and the download failed: {reason}") from error
