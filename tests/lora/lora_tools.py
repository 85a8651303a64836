"""Base models, the adapters that PEFT makes for them, and its logits."""

import copy
import functools
import os
import shutil
import warnings
import zlib
from pathlib import Path

import checkpoints
import numpy as np
import torch
from adapters import load_adapter, write_adapter
from byte_tokenizer import write_tokenizer
from cli_tools import ROOT
from executables import Executable, call
from families import FAMILIES, random_model
from formats import WHOLE, Floats, Integers, fp8, gptq
from safetensors.torch import load_file
from tokenizers import Tokenizer

VOCABULARY, ADDED = 270, ["<sql>", "<verse>", "<tool>"]
LENGTH, PREFILL = 23, ["--prefill", 19]
ENDS = ["embed_tokens", "lm_head"]
LINEAR = ["q_proj", "k_proj", "v_proj", "o_proj", "gate_proj", "up_proj", "down_proj"]


def on(*targets, **settings):
    return dict(target_modules=list(targets), r=4, lora_alpha=6) | settings


def everywhere(**settings):
    return on(target_modules="all-linear", **settings)


AT_THE_ENDS = {
    "head": on("lm_head"),
    "embedding": on("embed_tokens"),
    "both-ends": on(*ENDS),
    "dora-head": on("lm_head", use_dora=True),
    "dora-embedding": on("embed_tokens", use_dora=True),
    "saved-head": on("v_proj", modules_to_save=["lm_head"]),
    "saved-embedding": on("v_proj", modules_to_save=["embed_tokens"]),
    "saved-ends": on("v_proj", modules_to_save=ENDS),
    "saved-embedding-updated-head": on("lm_head", modules_to_save=["embed_tokens"]),
    "tying-saved-embedding": on("v_proj", modules_to_save=["embed_tokens"], ensure_weight_tying=True),
    "tying-saved-head": on("v_proj", modules_to_save=["lm_head"], ensure_weight_tying=True),
    "tying-embedding": on("embed_tokens", ensure_weight_tying=True),
    "tying-head": on("lm_head", ensure_weight_tying=True),
    "tying-tokens": on("v_proj", trainable_token_indices=[9, 4], ensure_weight_tying=True),
    "tokens": on("v_proj", trainable_token_indices=[9, 4, VOCABULARY - 1]),
    "tokens-by-module": on("v_proj", trainable_token_indices={"embed_tokens": [9, 4]}),
    "tokens-of-the-head": on("v_proj", trainable_token_indices={"lm_head": [9, 4]}),
    "tokens-of-both": on("v_proj", trainable_token_indices={"embed_tokens": [9, 4], "lm_head": [5, 9, 7]}),
    "added": on("v_proj", added_tokens=3),
    "added-saved": on("v_proj", added_tokens=3, modules_to_save=ENDS),
    "added-saved-head": on("v_proj", added_tokens=3, modules_to_save=["lm_head"]),
    "added-updated": on(*ENDS, added_tokens=3),
    "added-dora": on(*ENDS, added_tokens=40, use_dora=True),
    "added-tokens": on("v_proj", added_tokens=3, trainable_token_indices=[VOCABULARY + 2, 4]),
    "shrunk": on("v_proj", "lm_head", added_tokens=-37),
    "shrunk-embedding": on("embed_tokens", added_tokens=-37),
}
OPTIONS = {
    **{names: on(*(f"{name}_proj" for name in names)) for names in ["q", "k", "v", "qk", "qv", "kv", "qkv"]},
    "gate": on("gate_proj"),
    "up": on("up_proj"),
    "all-linear": everywhere(),
    "regex": on(target_modules=r".*\.1\.(self_attn\.[ko]|mlp\.down)_proj"),
    "rslora": on(*LINEAR, r=9, lora_alpha=3, use_rslora=True),
    "rank-pattern": on(
        *LINEAR, rank_pattern={r"1\.self_attn\.v_proj": 2, "v_proj": 20, "proj": 7, "^model.*up_proj": 1}
    ),
    "alpha-pattern": on(*LINEAR, alpha_pattern={"[qv]_proj": 1.5, "layers.0.self_attn.v_proj": 40, "o_proj": -9}),
    "layers": on(*LINEAR, "model.layers.0.mlp.up_proj", layers_to_transform=1),
    "layers-pattern": on(*LINEAR, layers_to_transform=[0], layers_pattern=["h", "layers"]),
    "exclude": everywhere(exclude_modules=["k_proj", "0.mlp.up_proj"]),
    "exclude-regex": on(*LINEAR, exclude_modules=r".*\.0\.self_attn\..*"),
    "dora": everywhere(use_dora=True),
    "dora-of-k": on("k_proj", "up_proj", use_dora=True, use_rslora=True),
    "lora-bias": on("k_proj", "o_proj", "up_proj", "lm_head", lora_bias=True),
    "bias-all": on("q_proj", bias="all"),
    "bias-lora-only": on("v_proj", "o_proj", bias="lora_only"),
    "saved-norms": on("v_proj", modules_to_save=["input_layernorm", "post_attention_layernorm", "model.norm"]),
    "saved-head-norms": on("q_proj", modules_to_save=["q_norm", "k_norm"]),
    "saved-linear": on("q_proj", modules_to_save=["k_proj", "o_proj"]),
    "saved-mlp": everywhere(modules_to_save=["mlp"]),
    "rank-1": everywhere(r=1, lora_alpha=1),
    "rank-17": everywhere(r=17, lora_alpha=17),
    "rank-256": on(*LINEAR, *ENDS, r=256, lora_alpha=256),
    "f16": on(*LINEAR, *ENDS, use_dora=True, dtype=torch.float16),
    "bf16": on(*LINEAR, modules_to_save=["norm"], dtype=torch.bfloat16),
    "gaussian": on("v_proj", init_lora_weights="gaussian", lora_dropout=0.5),
    "orthogonal": on("v_proj", init_lora_weights="orthogonal"),
}
QUANTIZED = {
    "all-linear": everywhere(),
    "dora": on(*LINEAR, *ENDS, use_dora=True),
    "saved": on("v_proj", modules_to_save=["k_proj", "down_proj"]),
}
SAVED_BESIDE_TOKENS = on("v_proj", trainable_token_indices=[9, 4], modules_to_save=["lm_head"])
ADAPTERS = {
    "tied": OPTIONS | AT_THE_ENDS,
    "wide": AT_THE_ENDS
    | {"all-linear": everywhere(r=17), "dora": everywhere(use_dora=True), "tokens-saved-head": SAVED_BESIDE_TOKENS},
    "gptq": QUANTIZED,
    "fp8": {"all-linear": everywhere()},
    "zamba2": {
        "all-linear": everywhere(lora_alpha=2),
        "mixer": on("in_proj", "out_proj", use_dora=True),
        "shared": on("q_proj", "v_proj", "gate_up_proj", "down_proj", "linear"),
        "second-use": on("o_proj", "gate_up_proj", layers_to_transform=[2]),
        "saved-norms": on("in_proj", modules_to_save=["norm", "pre_ff_layernorm", "final_layernorm", "A_log"]),
        "saved-shared": on("in_proj", modules_to_save=["o_proj"]),
        "shared-dora": on("q_proj", "down_proj", use_dora=True),
    },
    "gpt2": {
        "all-linear": everywhere(),
        "dora": on("c_attn", "c_fc", "c_proj", "wte", "wpe", use_dora=True),
        "positions": on("wpe"),
        "biases": on("c_attn", "c_proj", bias="all", lora_bias=True),
        "saved": on("c_fc", modules_to_save=["c_attn", "ln_1", "wpe", "mlp.c_proj"]),
        "tokens": on("c_attn", trainable_token_indices={"wte": [9, 4], "wpe": [2]}),
    },
    "bloom": {
        "all-linear": everywhere(),
        "dora": on("query_key_value", "word_embeddings", use_dora=True),
        "biases": on("query_key_value", bias="all", lora_bias=True),
        "saved": on("dense", modules_to_save=["query_key_value", "word_embeddings_layernorm"]),
    },
    "nemotron-h": {
        "linear": on("in_proj", "q_proj", "v_proj", "o_proj", "up_proj", "down_proj", "embeddings", "lm_head"),
        "saved": on("in_proj", modules_to_save=["norm", "norm_f"]),
    },
}

GROUPED = dict(vocab_size=VOCABULARY, num_attention_heads=4, num_key_value_heads=2, head_dim=16)
UNTIED = dict(GROUPED, tie_word_embeddings=False, num_hidden_layers=1)
BASES = {  # a family, changes to it, a published format, and the GPU to compile for
    "tied": (
        "qwen3",
        dict(GROUPED, hidden_size=44, intermediate_size=70, attention_bias=True, tie_word_embeddings=True),
        None,
        "sm_90a",
    ),
    "wide": ("llama", dict(UNTIED, hidden_size=32, intermediate_size=4200), None, "sm_80"),
    "gptq": ("llama", UNTIED, gptq(Integers(4, 32, False, "shuffled")), "sm_90a"),
    "fp8": ("llama", UNTIED, fp8(Floats(WHOLE, WHOLE, input_scale=32 / 448)), "sm_90a"),
    "zamba2": ("zamba2", dict(hidden_size=32, intermediate_size=40), None, None),
    "gpt2": ("gpt2", dict(n_embd=36, n_layer=1), None, None),
    "bloom": ("bloom", {}, None, None),
    "nemotron-h": (
        "nemotron-h",
        dict(num_hidden_layers=3, layers_block_type=["mamba", "mlp", "attention"]),
        None,
        None,
    ),
}


class Base:
    """A checkpoint, and adapters for it that are made when they are first asked for."""

    def __init__(self, name, folder):
        family, changes, layout, self.gpus = BASES[name]
        self.folder, self.checkpoint, self.settings = folder, folder / "model", dict(ADAPTERS[name])
        random_model(FAMILIES[family] | changes, zlib.crc32(name.encode())).save_pretrained(self.checkpoint)
        if layout:
            checkpoints.quantize(self.checkpoint, folder / "twin", layout)
        self.model = checkpoints.load(folder / "twin" if layout else self.checkpoint)
        if name == "tied":
            write_tokenizer(self.checkpoint, VOCABULARY)
        self.spec = self.write_spec("roomy", "targets: '*', saved: '*', max_rank: 256, added_tokens: 40")
        self.logits = functools.cache(self.compute_logits)

    def write_spec(self, name, lora):
        path = self.folder / f"{name}.yaml"
        path.write_text(f"checkpoint: {self.checkpoint}\ncontext: 64\nlora: {{{lora}}}\n")
        return path

    def adapter(self, name, settings=None):
        """What --adapter takes. One that adds tokens to a base with a tokenizer brings its own."""
        folder = self.folder / name
        if name == "none" or folder.exists():
            return name if name == "none" else folder
        settings = self.settings.setdefault(name, settings)
        torch.manual_seed(zlib.crc32(name.encode()))
        with warnings.catch_warnings(action="ignore"):
            write_adapter(copy.deepcopy(self.model), folder, settings)
        if settings.get("added_tokens", 0) > 0 and (self.checkpoint / "tokenizer.json").exists():
            tokenizer = Tokenizer.from_file(str(self.checkpoint / "tokenizer.json"))
            tokenizer.add_tokens(ADDED)
            tokenizer.save(str(folder / "tokenizer.json"))
        return folder

    def flags(self, *names):
        return [word for name in names for word in ("--adapter", self.adapter(name))]

    def adapted(self, name):
        if name == "none":
            return self.model
        with warnings.catch_warnings(action="ignore"):
            return load_adapter(copy.deepcopy(self.model), self.adapter(name), self.settings[name])

    def tokens(self, name):
        """The last tokens of the vocabulary and the trainable ones, in both prefill and decoding."""
        size = self.model.config.vocab_size + self.settings.get(name, {}).get("added_tokens", 0)
        drawn = np.random.default_rng(0).integers(3, 100, LENGTH - 8).tolist()
        return [size - 1, 9, 4, size - 2, *drawn, 4, size - 1, 9, 5]

    @torch.no_grad()
    def compute_logits(self, name, tokens=None):
        return (
            self.adapted(name)(input_ids=torch.tensor([tokens or self.tokens(name)]), use_cache=False).logits[0].numpy()
        )

    def tensors(self, name):
        return load_file(self.adapter(name) / "adapter_model.safetensors")

    def run(self, executable, device, names, *flags):
        """The logits of one sequence for each adapter."""
        return executable.batch_logits(device, [self.tokens(name) for name in names], *self.flags(*names), *flags)


def compile_with_driver(build_folder, base, folder):
    built_in = f"adapters: {{qv: {base.adapter('qv')}, added: {base.adapter('added')}}}"
    spec = base.write_spec("plain", f"targets: '*', saved: '*', max_rank: 256, added_tokens: 40, slots: 2, {built_in}")
    script = shutil.copy(Path(__file__).with_name("driver_cc.sh"), folder)
    environment = os.environ | {"CC": f"sh {script}", "INGOT_SOURCE": str(ROOT), "INGOT_BUILD": str(build_folder)}
    call(build_folder / "ingot", "build", spec, "-o", folder / "model", "--target", "cpu", environment=environment)
    return Executable(folder / "model")
