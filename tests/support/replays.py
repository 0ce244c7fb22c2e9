"""TensorRT tactic replays, in each of the forms that Polygraphy has written."""

import json

FORMS = ("0.29", "0.30", "0.42", "0.46", "0.49.7")


def _tensor(form, dtype):
    listed = ["TensorFormat.LINEAR", f"DataType.{dtype}", [64, 8, 1]]
    if form in FORMS[:3]:
        return listed if form == "0.42" else listed[:2]
    record = dict(zip(("tensor_format", "dtype", "strides"), listed, strict=True))
    if form == "0.49.7":
        del record["tensor_format"]
    return record | {"vectorized_dim": None, "components_per_element": None} | _mark(form, "TensorInfo")


def _mark(form, name):
    return {f"__polygraphy_encoded_{name}": "type"} if form == "0.29" else {"polygraphy_class": name}


def replay_text(tactics, form=FORMS[-1], dtype="FLOAT"):
    """`tactics` has a number for each layer."""
    ports = {"inputs": [], "outputs": [_tensor(form, dtype)]}
    layers = {
        layer: {"implementation": -7, "tactic": tactic} | ports | _mark(form, "Algorithm")
        for layer, tactic in tactics.items()
    }
    return json.dumps({"replay": layers} | _mark(form, "TacticReplayData"), indent=4, ensure_ascii=False)


def write_runs(folder, good, bad, form=FORMS[-1], encoding="utf-8", newline="\n"):
    for side, runs in {"good": good, "bad": bad}.items():
        (folder / side).mkdir(parents=True)
        for number, tactics in enumerate(runs):
            (folder / side / f"{number}.json").write_text(
                replay_text(tactics, form), encoding, newline=newline
            )
    return folder
