"""A layer or two of each kind, with a published model's widths, as the keys of config.json.

A token takes all the experts, and attends to all the blocks, that there are. With synthetic weights the devices would
otherwise break near-ties differently.
"""

from typing import Any, NamedTuple

Config = dict[str, Any]

LINEAR, FULL, SLIDING = "linear_attention", "full_attention", "sliding_attention"


class Layers(NamedTuple):
    config: Config
    fault: Config  # a change that the logits must show, for the same weights


def layers(types: list[str], **config: Any) -> Config:
    return dict(config, layer_types=types, num_hidden_layers=len(types))


BAMBA_9B: Config = dict(
    model_type="bamba",
    hidden_size=4096,
    intermediate_size=14336,
    num_hidden_layers=1,
    num_attention_heads=32,
    num_key_value_heads=8,
    mamba_n_heads=128,
    mamba_d_head=64,
    mamba_d_state=128,
)
QWEN_35B: Config = dict(model_type="qwen3_5_moe_text", hidden_size=2048, num_experts=8, num_experts_per_tok=8)
GEMMA_26B: Config = dict(
    model_type="gemma4_text",
    hidden_size=2816,
    intermediate_size=2112,
    num_attention_heads=16,
    num_key_value_heads=8,
    num_global_key_value_heads=2,
    attention_k_eq_v=True,
    hidden_size_per_layer_input=0,
    sliding_window=48,
)
GEMMA_E2B: Config = dict(
    model_type="gemma4_text",
    hidden_size=1536,
    intermediate_size=6144,
    num_key_value_heads=1,
    num_kv_shared_layers=1,
    use_double_wide_mlp=True,
)
NEMOTRON_30B: Config = dict(
    model_type="nemotron_h",
    hidden_size=2688,
    hybrid_override_pattern="E",
    n_routed_experts=6,
    num_experts_per_tok=6,
    moe_intermediate_size=1856,
    moe_shared_expert_intermediate_size=3712,
    routed_scaling_factor=2.5,
)
FALCON_1_5B: Config = dict(
    model_type="falcon_h1",
    hidden_size=2048,
    intermediate_size=4608,
    num_hidden_layers=1,
    num_attention_heads=8,
    num_key_value_heads=2,
    head_dim=128,
    mamba_d_ssm=3072,
    mamba_n_heads=48,
    mamba_d_head=64,
    mamba_d_state=256,
    mamba_rms_norm=True,
)
QWEN_4: Config = dict(QWEN_35B, model_type="qwen4_exp_text", eos_token_id=0)
INDEXER: Config = dict(indexer_n_heads=4, indexer_head_dim=128, indexer_budget=2048, indexer_compress_ratio=4)
GLM_5: Config = dict(model_type="glm5_next_text", index_kpool=4)
ANOTHER_THETA: Config = dict(rope_theta=500)
ANOTHER_EPS: Config = dict(rms_norm_eps=0.1)

BAMBA_LAYERS: dict[str, Layers] = {
    "mamba": Layers(dict(BAMBA_9B, attn_layer_indices=[]), dict(time_step_limit=[0, 0.05])),
    "attention": Layers(dict(BAMBA_9B, attn_layer_indices=[0]), dict(rope_theta=5000)),
}
OTHER_LAYERS: dict[str, Layers] = {
    "delta-net": Layers(layers([LINEAR], **QWEN_35B), dict(hidden_act="relu")),
    "delta-net-fused": Layers(layers([LINEAR], **QWEN_35B) | dict(model_type="qwen3_next"), dict(hidden_act="relu")),
    "gated-attention": Layers(layers([FULL], **QWEN_35B), ANOTHER_THETA),
    "capped-scores": Layers(layers([SLIDING], model_type="gemma2"), dict(attn_logit_softcapping=1)),
    "head-512": Layers(layers([SLIDING, FULL], **GEMMA_26B), dict(sliding_window=8)),
    "experts-beside-mlp": Layers(
        layers([FULL], **GEMMA_26B, enable_moe_block=True, num_experts=8, top_k_experts=8, moe_intermediate_size=704),
        dict(top_k_experts=2),
    ),
    "shared-cache": Layers(layers([FULL, FULL], **GEMMA_E2B), ANOTHER_EPS),
    "plain-experts": Layers(NEMOTRON_30B, dict(routed_scaling_factor=1)),
    "short-convolution": Layers(
        layers(["conv"], model_type="lfm2", hidden_size=2048, intermediate_size=12288), dict(norm_eps=0.1)
    ),
    "parallel-hybrid": Layers(FALCON_1_5B, ANOTHER_THETA),
    "n-grams": Layers(layers([LINEAR], **QWEN_4, ple_layer_ids=[1], ngram_vocab_size_base=1000), ANOTHER_EPS),
    "chosen-blocks": Layers(layers([FULL], **QWEN_4, **INDEXER, partial_rotary_factor=0.25), dict(indexer_budget=16)),
    "channel-decay": Layers(layers([LINEAR], **GLM_5), dict(linear_lower_bound=-0.1)),
    "chosen-latents": Layers(layers([FULL], **GLM_5), dict(index_topk=16)),
}


def with_vocabulary(config: Config, vocabulary: int) -> Config:
    sizes = ["vocab_size"] + ["vocab_size_per_layer_input"] * (config["model_type"] == "gemma4_text")
    return config | dict.fromkeys(sizes, vocabulary)
