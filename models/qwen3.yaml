# Qwen3: Qwen2 with norms on each head of q and k in place of the biases.
extends: qwen2
architectures: Qwen3ForCausalLM
model_type: qwen3

defaults:
  head_dim: 128

let:
  qkv_bias: config.attention_bias
  out_bias: config.attention_bias
  qk_norm_eps: eps

gguf:
  architecture: qwen3
