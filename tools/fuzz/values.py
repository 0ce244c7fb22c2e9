"""Values that programs tend to get wrong, and ways to put them into JSON and into text."""

import copy
import re
from random import Random
from typing import Any

INTEGERS = (0, 1, -1, 2, -2, 3, 5, 7, 17, 64, 65, 1000, -1000, 2**31, 2**40, 2**63 - 1, -(2**63))
FLOATS = (0.0, -0.0, 0.5, -1.0, 3.0, 1e-40, 1e30, float("inf"), float("-inf"), float("nan"))
STRINGS = ("", "all", "x", "\0", "é", "<b>", "%s{0}", "a" * 300)

_TOKEN = re.compile(r'\d+|\w+|"[^"\n]*"|\s+|.')


def changed_list(random: Random, items: list[Any], fresh: Any) -> list[Any]:
    """With one item more or fewer, one replaced, or in another order."""
    at = random.randrange(len(items) + 1)
    before, after = items[:at], items[at + 1 :]
    return random.choice(
        [
            [*before, *after],
            [*before, fresh, *after],
            [*before, fresh, *items[at:]],
            items[::-1],
            items * 2,
            [],
        ]
    )


def changed_json(random: Random, data: Any) -> Any:
    """Mostly a value of the same type, as a wrong type is refused at once."""
    root = [copy.deepcopy(data)]
    places = _places(root)
    for holder, key in random.sample(places, random.choice([1, 1, 2, 3])):
        old = holder[key]
        alike = [x[k] for x, k in places if type(x[k]) is type(old)]
        holder[key] = copy.deepcopy(_instead_of(random, old, random.choice(alike)))
    return root[0]


def changed_text(random: Random, text: str) -> str:
    tokens = _TOKEN.findall(text)
    for _ in range(random.choice([1, 1, 2])):
        at = random.choice(
            [k for k, token in enumerate(tokens) if token[:1].isalnum() or random.random() < 0.05]
        )
        if tokens[at].isdigit():
            tokens[at] = str(random.choice(INTEGERS[:9] if random.random() < 0.7 else INTEGERS))
        else:
            tokens[at] = random.choice(
                ["", *(x for x in tokens if x[:1].isalpha() == tokens[at][0].isalpha())]
            )
    return "".join(tokens)


def _places(root: list[Any]) -> list[tuple[Any, Any]]:
    holders, places = [root], []
    for holder in holders:
        for key in holder if isinstance(holder, dict) else range(len(holder)):
            places.append((holder, key))
            holders += [holder[key]] if isinstance(holder[key], dict | list) else []
    return places


def _instead_of(random: Random, old: Any, other: Any) -> Any:
    """`other` is from elsewhere in the same file, and of the same type."""
    if random.random() < 0.1:
        return random.choice([None, True, 1, 0.5, 10**400, "x", [], {}, [[0]]])
    if random.random() < 0.3:
        return other
    match old:
        case bool():
            return not old
        case int():
            return random.choice([old + 1, old - 1, 2 * old, random.choice(INTEGERS)])
        case float():
            return random.choice(FLOATS)
        case list():
            return changed_list(random, old, random.choice(other or INTEGERS))
        case dict():
            return dict(changed_list(random, list(old.items()), random.choice([*other.items(), ("x", 1)])))
    return random.choice([other, other, *STRINGS])
