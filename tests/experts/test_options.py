"""The families that choose blocks, with other options than their conformance cases have, against transformers."""

import pytest
import torch
from checkpoints import load
from executables import BEST_SET, cpu
from measures import assert_within
from modern_cases import MODERN_CASES
from published import random_model, write_published

LINEAR, FULL = "linear_attention", "full_attention"
END = 130

# A key that is None is left out.
OPTIONS = {
    "qwen4-exp": dict(
        num_hidden_layers=4,
        layer_types=None,
        full_attention_interval=2,
        ple_layer_ids=[3, 1],
        ple_embed_dim=None,
        ngram_size=4,
        heads_per_ngram=2,
        ple_conv_kernel_size=5,
        split_ngram_parts=7,
        eos_token_id=[END, 4],
        output_gate_type=None,
        num_attention_heads=6,
        num_key_value_heads=2,
        attention_bias=True,
        hc_count=3,
        indexer_compress_ratio=3,
        indexer_budget=12,
        rope_parameters=dict(rope_type="yarn", rope_theta=300.0, factor=4.0, original_max_position_embeddings=512),
    ),
    "glm5-next": dict(
        num_hidden_layers=4,
        layer_types=[LINEAR, FULL, FULL, LINEAR],
        mlp_layer_types=None,
        indexer_types=None,
        index_topk_pattern="FFSF",
        index_kpool=3,
        index_topk=9,
        linear_attn_config=dict(num_heads=2, head_dim=24, gate_lower_bound=None, safe_gate=False),
        attention_bias=True,
        hc_mult=3,
        n_group=2,
        num_experts_per_tok=2,
        n_shared_experts=2,
        hidden_act="gelu",
    ),
}


def config_of(name):
    config = MODERN_CASES[name].published(OPTIONS[name])
    text = {key: value for key, value in config["text_config"].items() if value is not None}
    return config | dict(text_config=text, eos_token_id=7)  # which is not the token that ends n-grams


def assert_as_transformers(build, folder):
    tokens = torch.randint(END, (90,), generator=torch.Generator().manual_seed(0))
    tokens[[20, 21, 40, 42, 50, 60]] = torch.tensor([END, END, END, END, 7, 4])
    with torch.no_grad():
        want = load(folder)(input_ids=tokens[None], use_cache=False).logits[0].numpy()
    assert_within(build(folder, "--precise", sets=BEST_SET).logits(cpu(), tokens.tolist(), "--prefill", 70), want, 1e-4)


@pytest.mark.parametrize("name", OPTIONS)
def test_saved_as_published(build, tmp_path, name):
    write_published(tmp_path, config_of(name), seed=1)
    assert_as_transformers(build, tmp_path)


@pytest.mark.exhaustive
@pytest.mark.parametrize("name", OPTIONS)
def test_saved_with_the_names_and_keys_of_transformers(build, tmp_path, name):
    random_model(config_of(name), seed=1).save_pretrained(tmp_path, save_original_format=False)
    assert_as_transformers(build, tmp_path)
