# Phi-3 to Phi-4: Llama with fused projections, and a rope that may turn only a part of each head.
extends: llama
architectures: Phi3ForCausalLM
model_type: phi3

defaults:
  max_position_embeddings: 4096
  original_max_position_embeddings: 4096
  partial_rotary_factor: 1
  rms_norm_eps: 1e-5

harmless: [
  lm_head_bias, # the tensors tell
  rope_*.original_max_position_embeddings, # that of the top level counts
]

neutral:
  full_attn_mod: value == 1
  interpolate_factor: value == 1
  partial_rotary_factor: value == rotary_factor or null

let:
  rotary_factor: rope_setting("partial_rotary_factor")

gguf:
  architecture: phi3
  config:
    original_max_position_embeddings: gguf.rope.scaling.original_context_length ?? gguf.context_length
    partial_rotary_factor: gguf_rotary_factor
  tensors:
    N.self_attn.qkv_proj: blk.N.attn_qkv
    N.mlp.gate_up_proj: blk.N.ffn_up

layers:
  # The first configs have other names for longrope.
  rope_type(settings=rope_settings()): |
    name = settings.rope_type ?? settings.type ?? "default"
    "longrope" if name == "su" or (name == "yarn" and settings.long_factor != null) else name

  window_of(layer): config.sliding_window

  attention(x, layer, module="self_attn"): |
    q_width, kv_width = heads * head_dim, kv_heads * head_dim
    q, k, v = split(linear(x, "qkv_proj", q_width + 2 * kv_width), [q_width, kv_width, kv_width])
    h = attend_rotated(q, k, v, head_dim, rope_angles(head_dim * rotary_factor // 1), window_of(layer))
    linear(h, "o_proj", width(x))

  feed_forward(x, h, layer): |
    h = gate_halves(linear(h, "mlp.gate_up_proj", 2 * config.intermediate_size), activation)
    x + linear(h, "mlp.down_proj", width(x))
