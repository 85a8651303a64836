# GLM-4.5 to 4.7: the experts of GLM-4.7-Flash, with plain attention whose rope turns a part of each head.
extends: glm4-moe-lite
architectures: Glm4MoeForCausalLM
model_type: glm4_moe

defaults:
  max_position_embeddings: 131072
  moe_intermediate_size: 1408
  n_routed_experts: 128
  num_experts_per_tok: 8
  num_key_value_heads: 8
  partial_rotary_factor: 0.5
  routed_scaling_factor: 1
  use_qk_norm: false

harmless: partial_rotary_factor # transformers saves its own default beside the real one

gguf:
  architecture: glm4moe
  config:
    attention_bias: gguf_any_layer_has("attn_q.bias")
    use_qk_norm: gguf_any_layer_has("attn_q_norm.weight")
    partial_rotary_factor: gguf_rotary_factor
  tensors:
    N.post_attention_layernorm: blk.N.post_attention_norm

layers:
  attention(x, layer): |
    angles = rope_angles(head_dim * rope_setting("partial_rotary_factor") // 1)
    self_attention(x, "self_attn", heads, kv_heads, head_dim, angles, config.attention_bias, out_bias=false,
                   norm_eps=eps if config.use_qk_norm else null)
