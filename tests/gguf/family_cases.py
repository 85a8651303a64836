"""The tiny models that make_family_files.py has llama.cpp convert. Their sizes are whole blocks of Q8_0."""

from __future__ import annotations

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import modern_configs as modern
import sparse_layouts as layouts
import torch
from case import Case
from families import FAMILIES, YARN, Config
from formats import Packed, draw_mxfp4, modelopt_nvfp4
from modern_cases import MODERN_CASES
from modern_configs import FULL, LINEAR, SLIDING, glm_predictor, qwen_predictor, qwen_wrapper
from published import add_unused
from sparse_cases import STACKED

UNSET = object()


@dataclass(frozen=True)
class Conversion:
    case: Case
    types: tuple[str, ...] = ("Q8_0",)  # which the matrices take in turn
    fused: bool = False  # as --fuse-gate-up-exps
    whole: str | None = None  # a module that the converter now splits, and that older ones did not
    plain_config: bool = False  # the converter does not know the names that transformers 5.17 gives to layer types


def model(architecture: str, settings: Config, wrapper: Config | None = None, **changes: Any) -> Case:
    settings = settings | dict(hidden_size=64, rms_norm_eps=settings.get("rms_norm_eps", 1e-3)) | changes
    options = {
        key: settings.pop(key) for key in ("edits", "late_edits", "layout", "stacked", "length") if key in settings
    }
    settings = {key: value for key, value in settings.items() if value is not UNSET}
    return Case("gguf", settings, architecture=architecture, wrapper=wrapper, **options)


def quantize_v4(folder: Path, twin: Path) -> None:
    """MXFP4 experts. What is published in FP8 becomes Q8_0, which from float16 loses nothing."""

    def pack(name: str, tensor: torch.Tensor) -> Packed:
        if ".experts." not in name:
            return {name: tensor.half() if layouts.V4_FP8.search(name) else tensor}, tensor
        blocks, scales, values = draw_mxfp4(tensor.float())
        return {name: blocks.flatten(1), re.sub("weight$", "scale", name): scales}, values

    layouts.repack(folder, twin, {}, pack)


def quantize_gemma4(folder: Path, twin: Path) -> None:
    """NVFP4 experts, each in modules of its own, as ModelOpt publishes them."""

    def pack(name: str, tensor: torch.Tensor) -> Packed:
        experts, _, stack = name.rpartition(".")
        if not experts.endswith(".experts"):
            return {name: tensor}, tensor
        parts = ["gate_proj", "up_proj"] if stack == "gate_up_proj" else [stack]
        modules = [f"{experts}.{expert}.{part}" for expert in range(len(tensor)) for part in parts]
        packed = [layout.pack(module, tensor.shape[1] // len(parts), tensor.shape[2]) for module in modules]
        stored = {key: value for tensors, _ in packed for key, value in tensors.items()}
        return stored, torch.cat([values for _, values in packed]).view(tensor.shape)

    layout = modelopt_nvfp4()
    layouts.repack(folder, twin, layout.config, pack)


MIXED = ("BF16", "Q8_0", "F16", "Q8_0", "F32")
HEADS: Config = dict(num_attention_heads=4, num_key_value_heads=2, intermediate_size=96, rope_theta=1000.0)
LLAMA: Config = dict(FAMILIES["llama"], **HEADS, rope_parameters=UNSET)
LLAMA3_ROPE: Config = {key: value for key, value in FAMILIES["llama"]["rope_parameters"].items() if key != "rope_theta"}
GEMMA: Config = dict(num_attention_heads=4, intermediate_size=64, query_pre_attn_scalar=32)
MIXER: Config = dict(mamba_n_groups=2, mamba_d_conv=3, mamba_expand=2, hidden_act="silu")
GRANITE_HYBRID: Config = FAMILIES["granite-hybrid"] | HEADS | MIXER
GRANITE_EXPERTS: Config = dict(num_local_experts=4, num_experts_per_tok=3, intermediate_size=32)
NEMOTRON: Config = dict(modern.NEMOTRON, mamba_num_heads=8, n_groups=2, layer_norm_epsilon=1e-3, intermediate_size=96)
NO_EXPERTS: Config = dict.fromkeys([*modern.SIGMOID_EXPERTS, "moe_shared_expert_intermediate_size"], UNSET)
LFM2: Config = modern.LFM2 | HEADS | dict(layer_types=["conv", FULL, "conv"], num_hidden_layers=3, norm_eps=1e-3)
QWEN_EXPERTS: Config = dict(num_experts=5, moe_intermediate_size=32, shared_expert_intermediate_size=64)
DELTA: Config = dict(
    num_attention_heads=2,
    linear_num_key_heads=2,
    linear_key_head_dim=16,
    linear_value_head_dim=32,
    num_hidden_layers=2,
    full_attention_interval=2,
    layer_types=[LINEAR, FULL],
    late_edits=(add_unused(qwen_predictor(64)),),
)
LATENT: Config = dict(kv_lora_rank=64, qk_nope_head_dim=32, qk_rope_head_dim=16, v_head_dim=64, num_hidden_layers=2)
ROUTED: Config = dict(intermediate_size=64, moe_intermediate_size=32, n_routed_experts=6, rms_norm_eps=1e-6)
GROUPED: Config = dict(ROUTED, n_group=3, topk_group=2, num_experts_per_tok=3)
DEEPSEEK_V2: Config = FAMILIES["deepseek-v2"] | LATENT | GROUPED | dict(num_attention_heads=2, num_key_value_heads=2)
DEEPSEEK_V2["rope_scaling"] = dict(DEEPSEEK_V2["rope_scaling"], mscale=0.707, mscale_all_dim=0.707)  # as published
GLM_PREDICTOR: Config = dict(num_hidden_layers=2, late_edits=(add_unused(glm_predictor("model.layers.2", 64)),))
QWEN3_NEXT = model("Qwen3NextForCausalLM", modern.QWEN3_NEXT, **DELTA, **QWEN_EXPERTS)
QWEN35 = model(
    "Qwen3_5ForConditionalGeneration", modern.QWEN35, qwen_wrapper("qwen3_5", 64), **DELTA, intermediate_size=64
)

CONVERSIONS: dict[str, Conversion] = {
    "llama": Conversion(model("LlamaForCausalLM", LLAMA, rope_scaling=LLAMA3_ROPE)),
    "llama-biases": Conversion(
        model(
            "LlamaForCausalLM",
            LLAMA,
            head_dim=24,
            attention_bias=True,
            mlp_bias=True,
            tie_word_embeddings=False,
            rope_scaling=dict(rope_type="linear", factor=3.0),
        ),
        MIXED,
    ),
    "mistral": Conversion(model("MistralForCausalLM", FAMILIES["mistral"], **HEADS, sliding_window=None)),
    "ministral3": Conversion(
        model("Mistral3ForConditionalGeneration", modern.MINISTRAL3, modern.MISTRAL3_WRAPPER, intermediate_size=96)
    ),
    "mistral3": Conversion(
        model("Mistral3ForConditionalGeneration", FAMILIES["mistral"], modern.MISTRAL3_WRAPPER, sliding_window=None)
    ),
    "qwen2": Conversion(model("Qwen2ForCausalLM", FAMILIES["qwen2"], **HEADS, rope_scaling=YARN)),
    "qwen3": Conversion(model("Qwen3ForCausalLM", FAMILIES["qwen3"], head_dim=32)),
    "smollm3": Conversion(
        model(
            "SmolLM3ForCausalLM",
            modern.SMOLLM3,
            **HEADS,
            num_hidden_layers=4,
            no_rope_layers=[1, 1, 1, 0],
            no_rope_layer_interval=4,
            layer_types=[FULL] * 4,
        )
    ),
    "olmo2": Conversion(model("Olmo2ForCausalLM", modern.OLMO2, intermediate_size=96)),
    "olmo3": Conversion(
        model(
            "Olmo3ForCausalLM",
            modern.OLMO3,
            intermediate_size=32,
            num_hidden_layers=4,
            layer_types=[SLIDING] * 3 + [FULL],
        )
    ),
    "phi3": Conversion(
        model("Phi3ForCausalLM", modern.PHI3, hidden_size=96, intermediate_size=64, num_hidden_layers=2)
    ),
    "gpt2": Conversion(
        model("GPT2LMHeadModel", FAMILIES["gpt2"], n_inner=None, n_ctx=128, hidden_size=UNSET, rms_norm_eps=UNSET)
    ),
    "bloom": Conversion(model("BloomForCausalLM", FAMILIES["bloom"], n_head=4, n_layer=2, rms_norm_eps=UNSET)),
    "gemma2": Conversion(model("Gemma2ForCausalLM", modern.GEMMA2, **GEMMA)),
    "gemma3": Conversion(
        model("Gemma3ForConditionalGeneration", modern.GEMMA3, MODERN_CASES["gemma3"].wrapper, **GEMMA)
    ),
    "gemma4-unified": Conversion(
        model(
            "Gemma4UnifiedForConditionalGeneration",
            modern.GEMMA4,
            MODERN_CASES["gemma4-unified"].wrapper,
            model_type="gemma4_unified_text",
            intermediate_size=64,
            moe_intermediate_size=None,
        ),
        plain_config=True,
    ),
    "gemma4-per-layer": Conversion(
        model(
            "Gemma4ForConditionalGeneration",
            modern.GEMMA4_PER_LAYER,
            modern.GEMMA4_WRAPPER,
            intermediate_size=32,
            hidden_size_per_layer_input=32,
            moe_intermediate_size=None,
        ),
        plain_config=True,
    ),
    "gemma4-moe": Conversion(
        model(
            "Gemma4ForConditionalGeneration",
            MODERN_CASES["gemma4-moe"].settings,
            modern.GEMMA4_WRAPPER,
            intermediate_size=64,
            moe_intermediate_size=32,
        ),
        plain_config=True,
    ),
    "gemma4-nvfp4": Conversion(
        model(
            "Gemma4ForConditionalGeneration",
            MODERN_CASES["gemma4-moe"].settings,
            modern.GEMMA4_WRAPPER,
            num_hidden_layers=2,
            layer_types=[SLIDING, FULL],
            intermediate_size=64,
            moe_intermediate_size=64,
            num_experts=3,
            top_k_experts=2,
            layout=quantize_gemma4,
        ),
        plain_config=True,
    ),
    "granite": Conversion(model("GraniteForCausalLM", modern.GRANITE, **HEADS)),
    "granite-attention-only": Conversion(
        model(
            "GraniteMoeHybridForCausalLM", GRANITE_HYBRID, layer_types=["attention"] * 2, position_embedding_type="rope"
        ),
        plain_config=True,
    ),
    "granite-moe": Conversion(
        model("GraniteMoeForCausalLM", modern.GRANITE | HEADS, **GRANITE_EXPERTS, model_type="granitemoe")
    ),
    "granite-hybrid": Conversion(model("GraniteMoeHybridForCausalLM", GRANITE_HYBRID), plain_config=True),
    "granite-hybrid-moe": Conversion(
        model("GraniteMoeHybridForCausalLM", GRANITE_HYBRID, **GRANITE_EXPERTS), plain_config=True
    ),
    "granite-attention-moe": Conversion(
        model(
            "GraniteMoeHybridForCausalLM",
            GRANITE_HYBRID,
            **GRANITE_EXPERTS,
            layer_types=["attention"] * 2,
            position_embedding_type="rope",
        ),
        plain_config=True,
    ),
    "bamba-usual-rope": Conversion(model("BambaForCausalLM", FAMILIES["bamba"], **MIXER), plain_config=True),
    "bamba": Conversion(
        model("BambaForCausalLM", FAMILIES["bamba"], **HEADS, **MIXER, attn_rotary_emb=8), plain_config=True
    ),
    "mamba2": Conversion(model("Mamba2ForCausalLM", FAMILIES["mamba2"], n_groups=2, layer_norm_epsilon=1e-3)),
    "nemotron-h": Conversion(
        model(
            "NemotronHForCausalLM",
            NEMOTRON | NO_EXPERTS,
            num_hidden_layers=4,
            hybrid_override_pattern="M-*-",
            mlp_bias=True,
        ),
        plain_config=True,
    ),
    "nemotron-h-moe": Conversion(
        model(
            "NemotronHForCausalLM",
            NEMOTRON,
            num_hidden_layers=4,
            hybrid_override_pattern="ME*E",
            moe_intermediate_size=32,
            moe_shared_expert_intermediate_size=64,
            moe_latent_size=32,
        ),
        plain_config=True,
    ),
    "falcon-h1": Conversion(
        model(
            "FalconH1ForCausalLM",
            modern.FALCON_H1 | dict.fromkeys(modern.MULTIPLIERS, 0.5),  # powers of two, which scale a matrix exactly
            embedding_multiplier=4.0,
            attention_in_multiplier=2.0,
            mlp_multipliers=[2.0, 0.5],
            ssm_multipliers=[1.0, 2.0, 0.5, 4.0, 0.25],
            intermediate_size=64,
        )
    ),
    "lfm2": Conversion(model("Lfm2ForCausalLM", LFM2, block_multiple_of=32)),
    "lfm2-moe": Conversion(
        model(
            "Lfm2MoeForCausalLM",
            LFM2,
            model_type="lfm2_moe",
            num_dense_layers=1,
            num_experts=6,
            num_experts_per_tok=3,
            moe_intermediate_size=32,
        )
    ),
    "mixtral": Conversion(model("MixtralForCausalLM", FAMILIES["mixtral"], num_experts_per_tok=3), MIXED),
    "qwen3-moe": Conversion(model("Qwen3MoeForCausalLM", FAMILIES["qwen3-moe"], num_experts=5, mlp_only_layers=[])),
    "qwen3.5": Conversion(QWEN35),
    "qwen3.5-mixed": Conversion(QWEN35, MIXED),
    "qwen3.5-moe": Conversion(
        model(
            "Qwen3_5MoeForConditionalGeneration",
            modern.QWEN35 | DELTA,
            qwen_wrapper("qwen3_5_moe", 64),
            **QWEN_EXPERTS,
            model_type="qwen3_5_moe_text",
            intermediate_size=UNSET,
            num_experts_per_tok=3,
            stacked=True,
            late_edits=DELTA["late_edits"],
        ),
        fused=True,
    ),
    "qwen3-next": Conversion(QWEN3_NEXT, MIXED),
    "qwen3-next-whole": Conversion(QWEN3_NEXT, whole="in_proj_qkvz"),
    "gpt-oss": Conversion(
        model("GptOssForCausalLM", FAMILIES["gpt-oss"], intermediate_size=32, layout=layouts.quantize_gpt_oss)
    ),
    "gpt-oss-floats": Conversion(model("GptOssForCausalLM", FAMILIES["gpt-oss"], intermediate_size=32), ("BF16",)),
    "deepseek-v2": Conversion(model("DeepseekV2ForCausalLM", DEEPSEEK_V2)),
    "deepseek-v2-whole": Conversion(
        model("DeepseekV2ForCausalLM", DEEPSEEK_V2, topk_method="greedy", n_group=1, topk_group=1), whole="kv_b_proj"
    ),
    "deepseek-v3": Conversion(
        model(
            "DeepseekV3ForCausalLM",
            FAMILIES["deepseek-v3"],
            **LATENT,
            **GROUPED,
            q_lora_rank=32,
            scoring_func="sigmoid",
        ),
        MIXED,
    ),
    "deepseek-v3-whole": Conversion(
        model(
            "DeepseekV3ForCausalLM",
            FAMILIES["deepseek-v3"] | LATENT | ROUTED,
            q_lora_rank=32,
            n_routed_experts=256,
            n_group=8,
            topk_group=4,
            num_experts_per_tok=8,
        ),
        whole="kv_b_proj",
    ),
    "deepseek-v4": Conversion(
        model(
            "DeepseekV4ForCausalLM",
            FAMILIES["deepseek-v4-published"],
            q_lora_rank=32,
            o_lora_rank=32,
            n_routed_experts=3,
            moe_intermediate_size=32,
            hc_eps=1e-3,
            hc_sinkhorn_iters=3,
            edits=(layouts.name_as_v4,),
            layout=quantize_v4,
            length=150,
        )
    ),
    "glm4-moe-lite": Conversion(
        model(
            "Glm4MoeLiteForCausalLM", modern.GLM4_LITE, **ROUTED, **GLM_PREDICTOR, q_lora_rank=32, qk_nope_head_dim=32
        )
    ),
    "glm4-moe": Conversion(
        model(
            "Glm4MoeForCausalLM",
            {key: value for key, value in modern.GLM.items() if "lora" not in key} | HEADS,
            **GROUPED,
            **GLM_PREDICTOR,
            model_type="glm4_moe",
            head_dim=32,
            use_qk_norm=True,
            attention_bias=True,
        )
    ),
}
CONVERSIONS["gpt2-floats"] = Conversion(CONVERSIONS["gpt2"].case, ("BF16",))

# Adapters for the modules that the converter transposes, cuts or reorders.
ADAPTERS: dict[str, Config] = {
    "gpt2-floats": dict(target_modules="all-linear", fan_in_fan_out=True, use_dora=True),
    "bloom": dict(target_modules=["query_key_value"], lora_bias=True),
    "granite-hybrid-moe": dict(target_modules=["input_linear", "in_proj", "q_proj", "k_proj"]),
    "qwen3.5": dict(target_modules=r".*language_model.*_proj.*", modules_to_save=["q_norm"], use_dora=True),
    "gpt-oss": dict(target_modules=[], target_parameters=STACKED),
    "gpt-oss-floats": dict(target_modules=[], target_parameters=STACKED),
}
