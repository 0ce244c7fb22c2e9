"""Feeds tokens to a decoder from ONNX Runtime GenAI's builder or from optimum, and reads its other files."""

import json
from pathlib import Path, PurePosixPath

import click
import numpy as np
from huggingface_hub import hf_hub_download
from huggingface_hub.errors import EntryNotFoundError
from tokenizers import Tokenizer


class Decoder:
    """Holds one text. The state keeps its keys and values, and this class its masks and positions."""

    def __init__(self, model, **encoded):
        """An encoder's results are `encoded`, by the names of the decoder's inputs."""
        self.model, self.encoded = model, encoded
        self.state, self.length, self.takes = model.new_state(), 0, {port.name for port in model.inputs}

    def logits(self, tokens):
        """Appends the tokens to the text, and returns a row of logits for each."""
        start, end = self.length, self.length + len(tokens)
        feeds = self.encoded | {
            "input_ids": np.array([tokens]),
            "attention_mask": np.ones((1, end), np.int64),
            "position_ids": np.arange(start, end)[None],
            "cache_position": np.arange(start, end),
            "use_cache_branch": np.array([start > 0]),
        }
        outputs = self.model.run(
            {name: x for name, x in feeds.items() if name in self.takes}, state=self.state
        )
        self.length = end
        return outputs["logits"][0]

    def tokens(self, prompt, choose=np.argmax):
        """Yields the tokens that follow the prompt, without end."""
        while True:
            prompt = [int(choose(self.logits(prompt)[-1]))]
            yield prompt[0]


def read_settings(place, name):
    """Returns the contents of a JSON file in a folder, which are empty if there is no such file."""
    return json.loads(read_beside(place, name) or "{}")


def read_tokenizer(place):
    if not (text := read_beside(place, "tokenizer.json")):
        raise click.UsageError(f"there is no tokenizer.json in {place or '.'}")
    return Tokenizer.from_str(text)


def read_beside(place, name):
    """Returns the text of a file in a folder, or None. On the hub it may also be at the repository's root."""
    if not place.startswith("hf:"):
        path = Path(place, name)
        return path.read_text(encoding="utf-8") if path.exists() else None
    owner, rest, *folders = place.removeprefix("hf:").split("/")
    repository, _, revision = f"{owner}/{rest}".partition("@")
    for file in dict.fromkeys([str(PurePosixPath(*folders, name)), name]):
        try:
            return Path(hf_hub_download(repository, file, revision=revision or None)).read_text(
                encoding="utf-8"
            )
        except EntryNotFoundError:
            continue
    return None
