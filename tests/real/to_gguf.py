"""Writes a SmolLM2 checkpoint (Llama layout, bfloat16, byte-level BPE) as a GGUF file.

The weights become float32, which a portable CPU build of llama.cpp runs faster than float16.
"""

import json

import gguf
import numpy as np
import safetensors

FILES = ["config.json", "model.safetensors", "tokenizer.json", "tokenizer_config.json"]


def convert(checkpoint, destination):
    config = json.loads((checkpoint / "config.json").read_text())
    writer = gguf.GGUFWriter(destination, "llama")
    _add_shape(writer, config)
    _add_tokenizer(writer, config, checkpoint)
    _add_weights(writer, config, checkpoint)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def _add_shape(writer, config):
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base(config["rope_theta"])


def _add_tokenizer(writer, config, checkpoint):
    tokenizer = json.loads((checkpoint / "tokenizer.json").read_text())
    settings = json.loads((checkpoint / "tokenizer_config.json").read_text())
    vocabulary = tokenizer["model"]["vocab"]
    tokens = sorted(vocabulary, key=vocabulary.get)
    special = {added["content"] for added in tokenizer["added_tokens"]}
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(tokens)
    writer.add_token_types(
        [gguf.TokenType.CONTROL if t in special else gguf.TokenType.NORMAL for t in tokens]
    )
    writer.add_token_merges(tokenizer["model"]["merges"])
    writer.add_bos_token_id(config["bos_token_id"])
    writer.add_eos_token_id(config["eos_token_id"])
    writer.add_add_bos_token(False)
    writer.add_chat_template(settings["chat_template"])


def _add_weights(writer, config, checkpoint):
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    head_size = config["hidden_size"] // config["num_attention_heads"]
    tensors = safetensors.deserialize((checkpoint / "model.safetensors").read_bytes())
    for name, tensor in sorted(tensors):
        weights = _widen(tensor)
        if name.endswith(("q_proj.weight", "k_proj.weight")):
            weights = weights[_rotary_row_order(len(weights), head_size)]
        writer.add_tensor(names.get_name(name, try_suffixes=[".weight"]), weights)


def _widen(tensor):
    """NumPy has no bfloat16, which is the upper half of a float32."""
    assert tensor["dtype"] == "BF16"
    bits = np.frombuffer(tensor["data"], np.uint16).astype(np.uint32) << 16
    return bits.view(np.float32).reshape(tensor["shape"])


def _rotary_row_order(rows, head_size):
    """The checkpoint rotates row i of a head with row i + half; llama.cpp rotates neighbours."""
    half = head_size // 2
    return [
        head + row + side
        for head in range(0, rows, head_size)
        for row in range(half)
        for side in (0, half)
    ]
