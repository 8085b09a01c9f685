"""Downloads granite-4.0-350m and writes it for llama.cpp, with 8-bit weights, to the given path."""

import json
import sys
import tempfile
from pathlib import Path

import gguf
import ml_dtypes  # noqa: F401  (Importing it gives numpy the bfloat16 type.)
from huggingface_hub import snapshot_download
from safetensors.numpy import load_file

REPOSITORY = "ibm-granite/granite-4.0-350m"
REVISION = "bd8a1497065c0d6ba1ef19af6b0d2b14bacf71c2"

# Each `add_` method of the writer, with its key in config.json.
SETTINGS = {
    "attention_scale": "attention_multiplier",
    "block_count": "num_hidden_layers",
    "context_length": "max_position_embeddings",
    "embedding_length": "hidden_size",
    "embedding_scale": "embedding_multiplier",
    "feed_forward_length": "shared_intermediate_size",
    "head_count": "num_attention_heads",
    "head_count_kv": "num_key_value_heads",
    "layer_norm_rms_eps": "rms_norm_eps",
    "logit_scale": "logits_scaling",
    "residual_scale": "residual_multiplier",
    "rope_freq_base": "rope_theta",
    "vocab_size": "vocab_size",
}


def write_vocabulary(writer, folder):
    tokenizer = json.loads((folder / "tokenizer.json").read_bytes())
    by_id = {n: (text, gguf.TokenType.NORMAL) for text, n in tokenizer["model"]["vocab"].items()}
    for token in tokenizer["added_tokens"]:
        kind = gguf.TokenType["CONTROL" if token["special"] else "USER_DEFINED"]
        by_id[token["id"]] = token["content"], kind
    texts, kinds = zip(*(by_id[n] for n in range(len(by_id))), strict=True)
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("dbrx")
    writer.add_token_list(texts)
    writer.add_token_types(kinds)
    # This adds the merges, the special tokens and the chat template.
    gguf.SpecialVocab(folder, load_merges=True).add_to_gguf(writer, quiet=True)


def tensors(folder, layers, head_size):
    """Yield each of llama.cpp's tensor names with its weights."""
    stored = load_file(folder / "model.safetensors")

    def read(name):
        return stored.pop(f"model.{name}.weight").astype("float32")

    # Rotary embeddings pair row i of a head with row i + half. llama.cpp pairs adjacent rows.
    half = head_size // 2
    paired = [row for first in range(half) for row in (first, first + half)]

    def with_adjacent_pairs(matrix):
        return matrix[[top + row for top in range(0, len(matrix), head_size) for row in paired]]

    yield "token_embd", read("embed_tokens")
    yield "output_norm", read("norm")
    for n in range(layers):
        yield f"blk.{n}.attn_norm", read(f"layers.{n}.input_layernorm")
        yield f"blk.{n}.attn_q", with_adjacent_pairs(read(f"layers.{n}.self_attn.q_proj"))
        yield f"blk.{n}.attn_k", with_adjacent_pairs(read(f"layers.{n}.self_attn.k_proj"))
        yield f"blk.{n}.attn_v", read(f"layers.{n}.self_attn.v_proj")
        yield f"blk.{n}.attn_output", read(f"layers.{n}.self_attn.o_proj")
        yield f"blk.{n}.ffn_norm", read(f"layers.{n}.post_attention_layernorm")
        fused = read(f"layers.{n}.shared_mlp.input_linear")
        yield f"blk.{n}.ffn_gate", fused[: len(fused) // 2]
        yield f"blk.{n}.ffn_up", fused[len(fused) // 2 :]
        yield f"blk.{n}.ffn_down", read(f"layers.{n}.shared_mlp.output_linear")
    if stored:
        raise SystemExit(f"The model has tensors that this script does not know: {list(stored)}")


def convert(folder, target):
    config = json.loads((folder / "config.json").read_bytes())
    head_size = config["hidden_size"] // config["num_attention_heads"]
    writer = gguf.GGUFWriter(target, "granite")
    for setting, key in SETTINGS.items():
        getattr(writer, f"add_{setting}")(config[key])
    writer.add_rope_dimension_count(head_size)
    write_vocabulary(writer, folder)
    for name, weights in tensors(folder, config["num_hidden_layers"], head_size):
        kind = gguf.GGMLQuantizationType["Q8_0" if weights.ndim == 2 else "F32"]
        writer.add_tensor(f"{name}.weight", gguf.quantize(weights, kind), raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


if __name__ == "__main__":
    target = Path(sys.argv[1])
    # The target appears only when it is whole, and the download is not kept.
    with tempfile.TemporaryDirectory(dir=target.parent) as name:
        snapshot_download(REPOSITORY, revision=REVISION, local_dir=name)
        convert(Path(name), draft := Path(name, target.name))
        draft.replace(target)
