"""MiniLM, tuned within an error budget on real sentences. The first run downloads it."""

import numpy as np
import pytest
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

import glasswork as gw
from benchmarks.stats import relative_error
from tests.support.residual import lossy, needs_int16, time_by_arithmetic

pytestmark = [pytest.mark.slow, needs_int16]

MINILM, BUDGET = "Xenova/all-MiniLM-L6-v2", 0.01
SAMPLES = """The ferry leaves at dawn if the fog has lifted.
Knead the dough until it springs back under your thumb.
Our landlord has finally agreed to mend the boiler.
Why does the printer jam whenever I am in a hurry?
The committee put off its vote until after the summer.
Glaciers carve valleys far deeper than rivers do.
She practises the cello for two hours before breakfast.
A null pointer brought the payment service down last night.
Take one tablet with water, twice a day, for a week.
The museum's new wing is devoted to maps and globes.
He missed the penalty, and the crowd fell silent.
Bees tell each other where the flowers are by dancing.
Please send the signed contract back by Friday.
The novel opens with a storm and ends with a wedding.
Traffic on the ring road is backed up for six miles.
I never could remember which fork is meant for the fish.""".splitlines()
# Each two that follow each other say much the same.
UNSEEN = """A dog is chasing a ball across the park.
The puppy runs after a toy on the grass.
Prices in the shops rose sharply this year.
Inflation has made groceries more expensive.
Heavy rain flooded the streets of the town.
After the downpour the roads were under water.
The telescope found a planet round a distant star.
Astronomers have discovered a new world far away.
I forgot my password and cannot log in.
How do I get back into my locked account?
The soup needs more salt and a little pepper.
This broth is bland and should be seasoned.
Our flight was delayed by three hours.
The plane took off much later than planned.
The children planted tomatoes in the school garden.
Pupils are growing vegetables behind their classroom.""".splitlines()


def test_embeddings_under_a_budget_rank_sentences_as_the_float_models_do(monkeypatch):
    time_by_arithmetic(monkeypatch)  # By this clock, all the error that the budget allows is worth having.
    tokenizer = Tokenizer.from_file(
        hf_hub_download("sentence-transformers/all-MiniLM-L6-v2", "tokenizer.json")
    )
    tokenizer.no_padding()

    def feeds(sentence):
        ids = np.array([tokenizer.encode(sentence).ids])
        return {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}

    def tokens():
        return [model.run(feeds(sentence))["last_hidden_state"][0] for sentence in UNSEEN]

    def cosines(all_tokens):
        vectors = np.array([x.mean(0) / np.linalg.norm(x.mean(0)) for x in all_tokens])
        return vectors @ vectors.T - 2 * np.eye(len(vectors))

    model = gw.load(hf_hub_download(MINILM, "onnx/model.onnx"), shapes={"input_ids": "1x1..32"}, tuned=False)
    exact = tokens()
    tuning = gw.tune(model, list(map(feeds, SAMPLES)), trials=0, max_error=BUDGET)
    assert "int8" in lossy(tuning.tactics.layers).values()
    rounded = tokens()
    assert max(map(relative_error, rounded, exact)) <= BUDGET
    got, want = cosines(rounded), cosines(exact)
    assert got.argmax(1).tolist() == want.argmax(1).tolist() == [k ^ 1 for k in range(len(UNSEEN))]
    # For each sentence, any two others keep their order unless their cosines all but tie.
    ours, theirs = (x[:, :, None] - x[:, None, :] for x in (got, want))
    assert (ours[theirs > 0.005] > 0).all()
