"""A model of Llama's shape in plain float32 PyTorch, with a paged KV cache.

Keys and values are kept in the blocks that vLLM's scheduler assigns, so a wrong cache hit gives
wrong text.
"""

from pathlib import Path

import torch
from safetensors.torch import load_file
from torch.nn import functional


class PagedLlama:
    def __init__(self, checkpoint, config, block_count, block_size):
        self._config = config
        self._block_size = block_size
        self._head_size = config.hidden_size // config.num_attention_heads
        self._weights = {
            name.removeprefix("model.").removesuffix(".weight"): tensor.float()
            for name, tensor in load_file(Path(checkpoint) / "model.safetensors").items()
        }
        layer_shape = (block_count * block_size, config.num_key_value_heads, self._head_size)
        self._keys = torch.zeros(config.num_hidden_layers, *layer_shape)
        self._values = torch.zeros_like(self._keys)

    @torch.inference_mode()
    def forward(self, tokens, start, blocks):
        """Computes `tokens`, the first of which is at position `start` of its sequence.

        `blocks` hold the whole sequence. Returns the logits of the token that comes next.
        """
        end = start + len(tokens)
        first_slots = torch.tensor(blocks)[:, None] * self._block_size
        slots = (first_slots + torch.arange(self._block_size)).flatten()[:end]
        positions = torch.arange(start, end)

        embeddings = self._weights["embed_tokens"]
        hidden = embeddings[tokens]
        for layer in range(self._config.num_hidden_layers):
            hidden = hidden + self._attend(layer, hidden, positions, slots)
            hidden = hidden + self._feed_forward(layer, hidden)
        output_weights = self._weights.get("lm_head", embeddings)
        return functional.linear(self._normalize(hidden[-1], "norm"), output_weights)

    def _attend(self, layer, hidden, positions, slots):
        hidden = self._normalize(hidden, f"layers.{layer}.input_layernorm")

        def heads(name):
            projected = self._project(hidden, f"layers.{layer}.self_attn.{name}")
            return projected.view(len(positions), -1, self._head_size)

        queries = self._rotate(heads("q_proj"), positions)
        keys, values = self._keys[layer], self._values[layer]
        keys[slots[positions]] = self._rotate(heads("k_proj"), positions)
        values[slots[positions]] = heads("v_proj")

        # PyTorch wants a batch, and the heads before the tokens.
        inputs = [tensor.transpose(0, 1)[None] for tensor in (queries, keys[slots], values[slots])]
        visible = positions[:, None] >= torch.arange(len(slots))
        attended = functional.scaled_dot_product_attention(*inputs, visible, enable_gqa=True)
        joined = attended[0].transpose(0, 1).flatten(1)
        return self._project(joined, f"layers.{layer}.self_attn.o_proj")

    def _feed_forward(self, layer, hidden):
        hidden = self._normalize(hidden, f"layers.{layer}.post_attention_layernorm")
        gate = functional.silu(self._project(hidden, f"layers.{layer}.mlp.gate_proj"))
        widened = self._project(hidden, f"layers.{layer}.mlp.up_proj")
        return self._project(gate * widened, f"layers.{layer}.mlp.down_proj")

    def _rotate(self, heads, positions):
        """Applies the rotary position embedding."""
        exponents = torch.arange(0, self._head_size, 2) / self._head_size
        frequencies = self._config.rope_parameters["rope_theta"] ** -exponents
        angles = (positions[:, None] * frequencies).repeat(1, 2)[:, None]
        first_half, second_half = heads.chunk(2, dim=-1)
        return heads * angles.cos() + torch.cat([-second_half, first_half], -1) * angles.sin()

    def _normalize(self, hidden, name):
        epsilon = self._config.rms_norm_eps
        return functional.rms_norm(hidden, hidden.shape[-1:], self._weights[name], epsilon)

    def _project(self, hidden, name):
        return functional.linear(hidden, self._weights[name])
