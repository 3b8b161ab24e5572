"""GGUF files with random weights: they load at once, and write nonsense reproducibly."""

import string
from pathlib import Path

import gguf
import numpy as np

UNKNOWN, BOS, EOS = 0, 1, 2
FIM_TOKENS = ("<|fim_prefix|>", "<|fim_suffix|>", "<|fim_middle|>")
CHATML = (
    "{{ bos_token }}{% for message in messages %}"
    "{{ '<|im_start|>' + message['role'] + '\\n' + message['content'] + '<|im_end|>\\n' }}"
    "{% endfor %}{% if add_generation_prompt %}{{ '<|im_start|>assistant\\n' }}{% endif %}"
)

WIDTH, HEADS, HIDDEN, LAYERS, LORA_RANK = 64, 4, 128, 2, 8
WORDS = "the a and of to is in you hello world user assistant system pirate chat once upon time"


def write_tiny_model(
    path: Path,
    *,
    architecture: str = "llama",
    context_length: int = 2048,
    chat_template: str | None = CHATML,
    sliding_window: int = 16,
    seed: int = 0,
    merged_lora: float = 0,
    pre_tokenizer: str | None = None,
    layers: int = LAYERS,
    added: dict | None = None,
    metadata: dict | None = None,
    marks: tuple[str, ...] = (),
    experts: int = 0,
) -> Path:
    """Write a small model: "llama", "gpt2", "mamba" (recurrent), "lfm2" (hybrid), "gemma3"
    (sliding window), "qwen35" (hybrid; three layers, with a prediction head), "qwen2vl" (M-RoPE)
    or "phi3" (two sets of RoPE factors, the first for up to 256 tokens).

    All have a SentencePiece vocabulary like Llama 2's in small: it adds BOS and a leading space,
    and falls back to bytes. Greedy text is printable ASCII and does not end by itself; use
    `logit_bias` or a high temperature to reach byte and end tokens. `merged_lora` is the scale at
    which the adapter of `write_tiny_lora` is added into the weights. With `pre_tokenizer`,
    llama.cpp's name for one, the vocabulary is byte-level BPE instead. `added` has arrays to add
    to the weights of those names, `metadata` further keys of the file, and `marks` control tokens.
    `experts` makes "llama" a mixture of that many.
    """
    writer = gguf.GGUFWriter(path, architecture)
    # In a model whose name has "phi3", llama.cpp looks for Phi's own tokens.
    writer.add_name(f"tiny-{architecture}".replace("phi3", "phi"))
    writer.add_context_length(context_length)
    writer.add_embedding_length(WIDTH)
    writer.add_block_count(layers)
    writer.add_feed_forward_length(HIDDEN)
    writer.add_head_count(0 if architecture == "mamba" else HEADS)
    writer.add_layer_norm_eps(1e-5)
    writer.add_layer_norm_rms_eps(1e-5)
    for key, value in (metadata or {}).items():
        adders = {int: writer.add_uint32, float: writer.add_float32, str: writer.add_string}
        adders[type(value)](key, value)
    if chat_template is not None:
        writer.add_chat_template(chat_template)
    kinds = (
        _add_byte_pairs(writer, pre_tokenizer) if pre_tokenizer else _add_vocabulary(writer, marks)
    )

    shapes = {"token_embd.weight": (len(kinds), WIDTH), "output_norm.weight": (WIDTH,)}
    if architecture == "gpt2":
        shapes |= {"position_embd.weight": (context_length, WIDTH), "output_norm.bias": (WIDTH,)}
    elif architecture == "gemma3":
        writer.add_sliding_window(sliding_window)
        writer.add_sliding_window_pattern(2)
    elif architecture == "mamba":
        writer.add_ssm_conv_kernel(4)
        writer.add_ssm_inner_size(HIDDEN)
        writer.add_ssm_state_size(16)
        writer.add_ssm_time_step_rank(4)
    elif architecture == "lfm2":
        writer.add_shortconv_l_cache(3)
        writer.add_head_count_kv([HEADS * (layer % 2) for layer in range(layers)])
        shapes["token_embd_norm.weight"] = shapes.pop("output_norm.weight")
    elif architecture == "qwen35":
        _add_qwen35_keys(writer)
    elif architecture == "qwen2vl":
        writer.add_rope_dimension_sections([2, 3, 3, 0])
    elif architecture == "phi3":
        writer.add_rope_scaling_orig_ctx_len(256)
        for name, factor in (("short", 1), ("long", 8)):
            factors = np.full(WIDTH // HEADS // 2, factor, np.float32)
            writer.add_tensor(f"rope_factors_{name}.weight", factors)
    if experts:
        writer.add_expert_count(experts)
        writer.add_expert_used_count(2)
    for layer in range(layers):
        parts = _CONVOLUTION if architecture == "lfm2" and layer % 2 == 0 else _LAYERS[architecture]
        if architecture == "qwen35" and layer:
            parts = _GATED_ATTENTION | (_PREDICTION_HEAD if layer == layers - 1 else {})
        parts = _with_experts(parts, experts) if experts else parts
        shapes |= {f"blk.{layer}.{name}": shape for name, shape in parts.items()}

    random = np.random.default_rng(seed)
    changes = {name: merged_lora * b @ a for name, (a, b) in _lora().items() if merged_lora}
    changes |= added or {}
    for name, shape in shapes.items():
        writer.add_tensor(name, _weights(random, name, shape) + changes.get(name, 0))
    output = 3 * _weights(random, "output.weight", (len(kinds), WIDTH))
    # A logit of zero is far below the best of the ordinary tokens.
    output[np.array(kinds) != gguf.TokenType.NORMAL] = 0
    writer.add_tensor("output.weight", output)
    return _finish(writer, path)


def write_tiny_lora(path: Path, invocation_tokens=()) -> Path:
    """Write an adapter for the "llama" model, strong enough to change its text."""
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_type(gguf.GGUFType.ADAPTER)
    writer.add_string(gguf.Keys.Adapter.TYPE, "lora")
    writer.add_float32(gguf.Keys.Adapter.LORA_ALPHA, LORA_RANK)
    if invocation_tokens:
        key, kinds = gguf.Keys.Adapter.ALORA_INVOCATION_TOKENS, gguf.GGUFValueType
        writer.add_key_value(key, invocation_tokens, kinds.ARRAY, kinds.UINT32)
    for name, (a, b) in _lora().items():
        writer.add_tensor(f"{name}.lora_a", a)
        writer.add_tensor(f"{name}.lora_b", b)
    return _finish(writer, path)


def write_control_vector(path: Path, tensors: dict) -> Path:
    """Write the arrays under their names, with the keys that llama.cpp's generator gives."""
    writer = gguf.GGUFWriter(path, "controlvector")
    writer.add_string("controlvector.model_hint", "llama")
    writer.add_int32("controlvector.layer_count", len(tensors))
    for name, array in tensors.items():
        writer.add_tensor(name, array)
    return _finish(writer, path)


def _add_qwen35_keys(writer):
    """The first layer is recurrent, and the last of three is the prediction head."""
    writer.add_rope_dimension_sections([2, 3, 3, 0])
    writer.add_ssm_conv_kernel(4)
    writer.add_ssm_inner_size(WIDTH)
    writer.add_ssm_state_size(WIDTH // HEADS)
    writer.add_ssm_time_step_rank(HEADS)
    writer.add_ssm_group_count(HEADS)
    writer.add_full_attention_interval(2)
    writer.add_nextn_predict_layers(1)


def _with_experts(parts, count):
    mixed = {"ffn_gate_inp.weight": (count, WIDTH), **parts}
    for name in ("ffn_gate", "ffn_up", "ffn_down"):
        mixed[f"{name}_exps.weight"] = (count, *mixed.pop(f"{name}.weight"))
    return mixed


def _lora():
    random = np.random.default_rng(1)
    shapes = [(LORA_RANK, HIDDEN), (WIDTH, LORA_RANK)]
    return {
        f"blk.{layer}.ffn_down.weight": [2 * _weights(random, "lora", shape) for shape in shapes]
        for layer in range(LAYERS)
    }


def _finish(writer, path):
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


def _weights(random, name, shape):
    if name.endswith("norm.weight"):
        return np.ones(shape, np.float32)
    if name.endswith("ssm_a"):
        return -random.uniform(0.01, 0.2, shape).astype(np.float32)
    spread = 1 if "embd" in name else shape[-1] ** -0.5
    return random.normal(0, spread, shape).astype(np.float32)


def _add_vocabulary(writer, marks):
    kind = gguf.TokenType
    tokens = {"<unk>": kind.UNKNOWN, "<s>": kind.CONTROL, "</s>": kind.CONTROL}
    tokens |= {f"<0x{byte:02X}>": kind.BYTE for byte in range(256)}
    # SentencePiece reaches a word by merging, so each prefix of the word is a token too.
    words = [f"▁{word}"[:end] for word in WORDS.split() for end in range(2, len(word) + 2)]
    letters = "▁" + string.ascii_letters + string.digits + string.punctuation
    tokens |= dict.fromkeys([*words, *letters], kind.NORMAL)
    tokens |= {"<|im_start|>": kind.CONTROL, "<|im_end|>": kind.CONTROL}
    tokens |= dict.fromkeys(marks, kind.CONTROL)

    writer.add_tokenizer_model("llama")
    writer.add_token_list(list(tokens))
    writer.add_token_scores([-float(rank) for rank in range(len(tokens))])
    writer.add_token_types(list(tokens.values()))
    writer.add_unk_token_id(UNKNOWN)
    writer.add_bos_token_id(BOS)
    writer.add_eos_token_id(EOS)
    writer.add_add_bos_token(True)
    return list(tokens.values())


def _add_byte_pairs(writer, pre_tokenizer):
    kind = gguf.TokenType
    tokens = {"<unk>": kind.UNKNOWN, "<s>": kind.CONTROL, "</s>": kind.CONTROL}
    tokens |= dict.fromkeys([*gguf.vocab.bytes_to_unicode().values(), "aa"], kind.NORMAL)
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre(pre_tokenizer)
    writer.add_token_list(list(tokens))
    writer.add_token_merges(["a a"])
    writer.add_token_types(list(tokens.values()))
    writer.add_bos_token_id(BOS)
    writer.add_eos_token_id(EOS)
    return list(tokens.values())


_LLAMA_LAYER = {
    **{f"attn_{part}.weight": (WIDTH, WIDTH) for part in ("q", "k", "v", "output")},
    "attn_norm.weight": (WIDTH,),
    "ffn_norm.weight": (WIDTH,),
    "ffn_gate.weight": (HIDDEN, WIDTH),
    "ffn_up.weight": (HIDDEN, WIDTH),
    "ffn_down.weight": (WIDTH, HIDDEN),
}
_GPT2_WEIGHTS = {
    "attn_norm": (WIDTH,),
    "attn_qkv": (3 * WIDTH, WIDTH),
    "attn_output": (WIDTH, WIDTH),
    "ffn_norm": (WIDTH,),
    "ffn_up": (HIDDEN, WIDTH),
    "ffn_down": (WIDTH, HIDDEN),
}
_CONVOLUTION = {
    **{name: shape for name, shape in _LLAMA_LAYER.items() if name.startswith("ffn")},
    "attn_norm.weight": (WIDTH,),
    "shortconv.conv.weight": (WIDTH, 3),
    "shortconv.in_proj.weight": (3 * WIDTH, WIDTH),
    "shortconv.out_proj.weight": (WIDTH, WIDTH),
}
_QWEN35_FFN = {
    **{
        name: shape
        for name, shape in _LLAMA_LAYER.items()
        if name[:3] == "ffn" and "norm" not in name
    },
    "attn_norm.weight": (WIDTH,),
    "post_attention_norm.weight": (WIDTH,),
}
_GATED_ATTENTION = {
    **_QWEN35_FFN,
    **{f"attn_{part}.weight": (WIDTH, WIDTH) for part in ("k", "v", "output")},
    "attn_q.weight": (2 * WIDTH, WIDTH),
    "attn_q_norm.weight": (WIDTH // HEADS,),
    "attn_k_norm.weight": (WIDTH // HEADS,),
}
_PREDICTION_HEAD = {
    "nextn.eh_proj.weight": (WIDTH, 2 * WIDTH),
    "nextn.enorm.weight": (WIDTH,),
    "nextn.hnorm.weight": (WIDTH,),
}
_LAYERS = {
    "qwen35": {
        **_QWEN35_FFN,
        "attn_qkv.weight": (3 * WIDTH, WIDTH),
        "attn_gate.weight": (WIDTH, WIDTH),
        "ssm_conv1d.weight": (3 * WIDTH, 4),
        "ssm_dt.bias": (HEADS,),
        "ssm_a": (HEADS,),
        "ssm_beta.weight": (HEADS, WIDTH),
        "ssm_alpha.weight": (HEADS, WIDTH),
        "ssm_norm.weight": (WIDTH // HEADS,),
        "ssm_out.weight": (WIDTH, WIDTH),
    },
    "llama": _LLAMA_LAYER,
    "qwen2vl": _LLAMA_LAYER,
    "lfm2": {
        **_LLAMA_LAYER,
        "attn_q_norm.weight": (WIDTH // HEADS,),
        "attn_k_norm.weight": (WIDTH // HEADS,),
    },
    "phi3": {
        **{name: shape for name, shape in _LLAMA_LAYER.items() if "gate" not in name},
        "ffn_up.weight": (2 * HIDDEN, WIDTH),
    },
    "gemma3": {
        **_LLAMA_LAYER,
        "attn_q_norm.weight": (WIDTH // HEADS,),
        "attn_k_norm.weight": (WIDTH // HEADS,),
        "post_attention_norm.weight": (WIDTH,),
        "post_ffw_norm.weight": (WIDTH,),
    },
    "gpt2": {
        **{f"{name}.weight": shape for name, shape in _GPT2_WEIGHTS.items()},
        **{f"{name}.bias": shape[:1] for name, shape in _GPT2_WEIGHTS.items()},
    },
    "mamba": {
        "attn_norm.weight": (WIDTH,),
        "ssm_in.weight": (2 * HIDDEN, WIDTH),
        "ssm_conv1d.weight": (HIDDEN, 4),
        "ssm_conv1d.bias": (HIDDEN,),
        "ssm_x.weight": (4 + 2 * 16, HIDDEN),
        "ssm_dt.weight": (HIDDEN, 4),
        "ssm_dt.bias": (HIDDEN,),
        "ssm_a": (HIDDEN, 16),
        "ssm_d": (HIDDEN,),
        "ssm_out.weight": (WIDTH, HIDDEN),
    },
}
