"""The benchmark's three architectures, in small. `benchmarks.torch_compile` checks them at full size."""

import pytest

import glasswork as gw
from tests.support.pytorch import assert_same, compiled, torch

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def transformers():
    import transformers

    return transformers


def tokens(batch, length):
    mask = torch.arange(length) < torch.linspace(length, 2, batch)[:, None]
    return {"input_ids": torch.randint(99, (batch, length)), "attention_mask": mask.long()}


def test_resnet(transformers):
    config = transformers.ResNetConfig(embedding_size=8, depths=[1, 2], hidden_sizes=[32, 64])
    model, x = transformers.ResNetForImageClassification(config), torch.randn(2, 3, 32, 32)
    with torch.no_grad():
        model(x)  # gives the batch norms statistics
        assert_same(compiled(model.eval())(x).logits, model(x).logits, rtol=1e-4, atol=1e-5)


def test_bert_at_any_length(transformers):
    sizes = {"hidden_size": 32, "intermediate_size": 64, "num_attention_heads": 2, "num_hidden_layers": 2}
    model = transformers.BertModel(transformers.BertConfig(vocab_size=99, **sizes)).eval()
    fast = compiled(model, dynamic=True)
    with torch.no_grad():
        for number, inputs in enumerate([tokens(3, 9), tokens(2, 33), tokens(5, 70)]):
            before = gw.compile_count()
            assert_same(fast(**inputs), model(**inputs), rtol=1e-4, atol=1e-5)
            assert (gw.compile_count() > before) == (number == 0)


def test_gpt2_and_its_gradients_under_dropout(transformers):
    config = transformers.GPT2Config(
        vocab_size=99, n_embd=32, n_layer=1, n_head=2, bos_token_id=0, eos_token_id=0
    )
    model, inputs, results = transformers.GPT2LMHeadModel(config), tokens(2, 9), []
    model.loss_type = "ForCausalLM"
    for call in (compiled(model), model):
        torch.manual_seed(1)
        output = call(**inputs, labels=inputs["input_ids"], use_cache=False)
        results.append([output.logits, *torch.autograd.grad(output.loss, model.parameters())])
    torch.testing.assert_close(*results, rtol=1e-4, atol=1e-5)
