"""The models that are served. Each function writes into a folder, and returns the spec."""

import json
import shutil

import numpy as np
from byte_tokenizer import write_tokenizer
from cli_tools import CASES, ROOT
from safetensors.numpy import save_file
from tokenizers import AddedToken

BIBLE = ROOT / "examples/bible"

# Like a reasoning model's template, it opens an answer with words that the history then lacks.
TEMPLATE = """{{ bos_token }}{% for message in messages %}{{ message.role }}: {{ message.content }}
{% endfor %}{% if add_generation_prompt %}assistant: {{ opening | default('Well,') }}{% endif %}"""


def rendered(messages, opening="Well,"):
    return "<|endoftext|>" + "".join(f"{m['role']}: {m['content']}\n" for m in messages) + f"assistant: {opening}"


def write_spec(folder, text, template=TEMPLATE):
    (folder / "template.jinja").write_text(template)
    (folder / "spec.yaml").write_text(f"{text}\nchat_template: template.jinja\n")
    return folder / "spec.yaml"


def write_tales(folder, checkpoint=ROOT / "examples/tales"):
    """The built-in hybrid, with its adapter and a slot for one more."""
    lora = f"lora: {{targets: all-linear, slots: 1, adapters: {{bible: {json.dumps(str(BIBLE))}}}}}"
    return write_spec(folder, f"checkpoint: {json.dumps(str(checkpoint))}\n{lora}")


def write_tales_with(**generation_config):
    def write(folder):
        shutil.copytree(ROOT / "examples/tales", folder / "tales")
        (folder / "tales/generation_config.json").write_text(json.dumps(generation_config))
        return write_tales(folder, folder / "tales")

    return write


def write_tiny(case):
    """A conformance case's shapes, for synthetic weights. It has no end token, unless a `text_config` has one."""

    def write(folder):
        config = json.loads((CASES / case / "model/config.json").read_text())
        text = config.get("text_config", config)
        text |= {key: 300 for key in text if key.startswith("vocab_size")}
        (folder / "tiny").mkdir()
        (folder / "tiny/config.json").write_text(json.dumps(config | {"eos_token_id": None}))
        write_tokenizer(folder / "tiny", 300)
        return write_spec(folder, "checkpoint: tiny\ncontext: 400")

    return write


# The parrot has no memory: each of these pieces is a token, and is followed by the next of its script, or by the end.
SCRIPTS = [
    ["[hello]", "Hel", "lo, ", "wor", "ld!"],
    ["[think]", "<think>", "Let me see.", "</think>", "Four."],
    [
        "[call]",
        "I ask.",
        "<tool_call>",
        '{"name": "weather", ',
        '"arguments": {"city": "Zürich"}}',
        "</tool_call>",
    ],
    ["[markup]", "<img src=x onerror=alert(1)>", "<b>bold</b> &amp;"],
    ["[escape]", "\x1b]0;title\x07"],
    ["[opened]<think>", "Question: why?", "</think>Plain."],
    [
        "[channels]",
        "<|channel|>",
        "analysis<|message|>",
        "Hm.",
        "<|end|>",
        "<|start|>assistant",
        "<|channel|>final<|mess",
    ],
    ["<|channel|>final<|mess", "age|>", "No JSON."],
    ["[ever]", "and ", "again ", "and "],
]
PARROT_TEMPLATE = """{% if tools %}Call {{ tools | tojson }} in <tool_call></tool_call> after <think></think>{% endif %}
{%- for message in messages %}
{%- for call in message.tool_calls | default([]) %}{{ call.function.arguments.city }}{% endfor %}
{%- if message.content == 'fail' %}{{ raise_exception('the template objects') }}{% endif %}
{{- message.content }}{% endfor %}"""


def write_parrot(folder):
    checkpoint, width = folder / "parrot", 64
    checkpoint.mkdir()
    tokenizer = write_tokenizer(checkpoint, 257, ["<end>"])
    pieces = list(dict.fromkeys(piece for script in SCRIPTS for piece in script))
    tokenizer.add_tokens([AddedToken(piece, normalized=False) for piece in pieces])
    tokenizer.save(str(checkpoint / "tokenizer.json"))
    size = tokenizer.get_vocab_size()

    embedding, head = np.zeros((2, size, width), np.float16)
    embedding[:, 0], head[0, :] = 1, 4  # the end is the second choice everywhere
    for place, piece in enumerate(pieces, start=1):
        embedding[tokenizer.token_to_id(piece)] = np.eye(width)[place]
    for script in SCRIPTS:
        for piece, following in zip(script, script[1:], strict=False):
            head[tokenizer.token_to_id(following), pieces.index(piece) + 1] = 10
    matrices = [f"self_attn.{name}_proj" for name in "qkvo"] + [f"mlp.{name}_proj" for name in ("gate", "up", "down")]
    norms = ["layers.0.input_layernorm", "layers.0.post_attention_layernorm", "norm"]
    tensors = {"model.embed_tokens.weight": embedding, "lm_head.weight": head}
    tensors |= {f"model.layers.0.{name}.weight": np.zeros((width, width), np.float16) for name in matrices}
    tensors |= {f"model.{name}.weight": np.ones(width, np.float16) for name in norms}
    save_file(tensors, checkpoint / "model.safetensors")
    config = dict(model_type="llama", vocab_size=size, hidden_size=width, intermediate_size=width, eos_token_id=0)
    config |= dict(num_hidden_layers=1, num_attention_heads=1, max_position_embeddings=1 << 17)
    (checkpoint / "config.json").write_text(json.dumps(config))
    return write_spec(folder, "checkpoint: parrot\ncontext: 128k", PARROT_TEMPLATE)


def write_other_adapter(folder):
    """The built-in model's adapter, but stronger."""
    shutil.copytree(BIBLE, folder)
    config = json.loads((folder / "adapter_config.json").read_text())
    (folder / "adapter_config.json").write_text(json.dumps(config | {"lora_alpha": 2 * config["lora_alpha"]}))
    return folder
