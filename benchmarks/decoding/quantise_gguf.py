"""`python -m benchmarks.decoding.quantise_gguf FILE` writes SmolLM2 in Q4_0, by llama.cpp's quantiser."""

import json
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import gguf
import llama_cpp
from huggingface_hub import hf_hub_download
from safetensors.torch import load_file

from benchmarks.decoding.files import SMOLLM2


def write_floats(path: Path) -> None:
    config, tokenizer = (
        json.loads(Path(hf_hub_download(SMOLLM2, name)).read_bytes())
        for name in ("config.json", "tokenizer.json")
    )
    layers, vocabulary = config["num_hidden_layers"], tokenizer["model"]["vocab"]
    heads = {"q_proj": config["num_attention_heads"], "k_proj": config["num_key_value_heads"]}
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_block_count(layers)
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(heads["q_proj"])
    writer.add_head_count_kv(heads["k_proj"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base(config["rope_theta"])
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(sorted(vocabulary, key=vocabulary.get))
    writer.add_token_merges(tokenizer["model"]["merges"])
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, layers)
    for name, tensor in load_file(hf_hub_download(SMOLLM2, "model.safetensors")).items():
        array = tensor.float().numpy()
        if count := heads.get(name.split(".")[-2]):  # llama.cpp turns neighbours, and not the two halves.
            array = array.reshape(count, 2, -1, array.shape[1]).swapaxes(1, 2).reshape(array.shape)
        writer.add_tensor(names.get_name(name, (".weight",)), array)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def main(path: Path) -> None:
    with TemporaryDirectory(dir=path.parent) as scratch:
        floats, draft = Path(scratch, "floats.gguf"), Path(scratch, path.name)
        write_floats(floats)
        settings = llama_cpp.llama_model_quantize_default_params()
        settings.ftype = llama_cpp.LLAMA_FTYPE_MOSTLY_Q4_0
        if llama_cpp.llama_model_quantize(bytes(floats), bytes(draft), settings):
            sys.exit("llama.cpp could not quantise the model")
        draft.rename(path)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
