# Ministral 3 and Devstral 2, with or without the vision tower: Mistral whose queries grow with the position.
extends: mistral3
architectures: Ministral3ForCausalLM
model_type: ministral3

defaults:
  head_dim: 128
  max_position_embeddings: 262144
  rms_norm_eps: 1e-5
  rope_parameters: {rope_type: yarn, rope_theta: 1000000, factor: 16, original_max_position_embeddings: 16384,
                    mscale: 1, mscale_all_dim: 1, llama_4_scaling_beta: 0.1}
  sliding_window: null

harmless: rope_*.max_position_embeddings # a copy

gguf:
  architecture: mistral3
  when: gguf.attention.temperature_scale
  config:
    rope_scaling.llama_4_scaling_beta: gguf.attention.temperature_scale
    rope_scaling.original_max_position_embeddings: gguf.rope.scaling.original_context_length

let:
  # It steps up with each whole original context. The half keeps a rounded quotient on the right side of a step.
  query_gain: |
    beta = rope_settings().llama_4_scaling_beta
    1 + beta * log(1 + floor((position + 0.5) / rope_context(rope_settings()))) if beta else 1

layers:
  attention(x, layer, module="self_attn"): |
    q, k, v = project_qkv(x, heads, kv_heads, head_dim)
    linear(attend_rotated(q * query_gain, k, v, head_dim, angles_of(layer), window_of(layer)), "o_proj", width(x))
