# DeepSeek-V2: latent attention, and after the first few layers routed experts beside shared ones.
extends: llama
architectures: DeepseekV2ForCausalLM
model_type: deepseek_v2

defaults:
  first_k_dense_replace: 0
  kv_lora_rank: 512
  moe_intermediate_size: 1407
  moe_layer_freq: 1
  n_routed_experts: 64
  n_shared_experts: 2
  q_lora_rank: 1536
  qk_nope_head_dim: 128
  qk_rope_head_dim: 64
  routed_scaling_factor: 1
  topk_method: greedy
  v_head_dim: 128

# Derived from the sizes of the heads, or meaningless where keys and values come from one latent.
harmless: [head_dim, qk_head_dim, num_key_value_heads]

neutral:
  scoring_func: value == "softmax"
  "*.expert_gating_func": value in [0, 1] # GGUF's numbers for the default and the softmax

let:
  experts: config.num_experts ?? config.num_local_experts ?? config.n_routed_experts
  interleaved: true
  latent_eps: 1e-6 # as in transformers, whatever rms_norm_eps is
  # A stretched rope sharpens the scores of all dimensions.
  sharpening: |
    settings = rope_settings()
    stretched = rope_type() != "default" and settings.mscale_all_dim
    (1 + 0.1 * settings.mscale_all_dim * log(max(yarn_factor(settings), 1))) ** 2 if stretched else 1
  gguf_interleaves_rope: false
  gguf_mscale: (10 * (gguf.rope.scaling.yarn_log_multiplier ?? 0) or null) if gguf_rope_type == "yarn" else null
  # Older files lack the groups of experts. The one size that has several is known by its experts.
  gguf_usual_groups: (8, 3) if gguf.expert_count == 160 else (1, 1)

gguf:
  architecture: deepseek2
  config:
    attention_bias: gguf_any_layer_has("attn_output.bias")
    q_lora_rank: gguf.attention.q_lora_rank or null
    kv_lora_rank: gguf.attention.kv_lora_rank
    qk_nope_head_dim: (gguf.attention.key_length_mla ?? gguf.attention.key_length) - gguf.rope.dimension_count
    qk_rope_head_dim: gguf.rope.dimension_count
    v_head_dim: gguf.attention.value_length_mla ?? gguf.attention.value_length
    rope_scaling.mscale: gguf_mscale # no key has it, and published models have the two equal
    rope_scaling.mscale_all_dim: gguf_mscale
    first_k_dense_replace: gguf.leading_dense_block_count ?? 0
    n_routed_experts: gguf.expert_count
    n_shared_experts: gguf.expert_shared_count
    num_experts_per_tok: gguf.expert_used_count
    moe_intermediate_size: gguf.expert_feed_forward_length
    norm_topk_prob: gguf.expert_weights_norm ?? false
    routed_scaling_factor: gguf.expert_weights_scale or 1
    topk_method: '"group_limited_greedy"'
    n_group: gguf.expert_group_count or gguf_usual_groups[0]
    topk_group: gguf.expert_group_used_count or gguf_usual_groups[1]
  tensors:
    N.self_attn.q_a_proj: blk.N.attn_q_a
    N.self_attn.q_a_layernorm: blk.N.attn_q_a_norm
    N.self_attn.q_b_proj: blk.N.attn_q_b
    N.self_attn.kv_a_proj_with_mqa: blk.N.attn_kv_a_mqa
    N.self_attn.kv_a_layernorm: blk.N.attn_kv_a_norm
    N.self_attn.k_b_proj: blk.N.attn_k_b
    N.self_attn.v_b_proj: blk.N.attn_v_b
    N.self_attn.kv_b_proj: blk.N.attn_kv_b # in older files
    N.mlp.shared_experts.gate_proj: blk.N.ffn_gate_shexp
    N.mlp.shared_experts.up_proj: blk.N.ffn_up_shexp
    N.mlp.shared_experts.down_proj: blk.N.ffn_down_shexp

layers:
  # DeepSeek's code takes each without the other too.
  yarn_mscales(above, below): above ?? 1, below ?? 0

  attention(x, layer): |
    scale = sharpening * (config.qk_nope_head_dim + config.qk_rope_head_dim) ** -0.5
    latent_attention(x, "self_attn", heads, config.q_lora_rank, config.kv_lora_rank, config.qk_nope_head_dim,
                     config.qk_rope_head_dim, config.v_head_dim, scale, latent_eps, interleaved, config.attention_bias)

  # DeepSeek's code either renormalizes the weights or scales them; transformers always scales.
  routing(x, module): |
    renormalize = config.norm_topk_prob and config.num_experts_per_tok > 1
    limited = choose("'topk_method'", config.topk_method, greedy=false, group_limited_greedy=true)
    groups, kept = (config.n_group, config.topk_group) if limited else (1, 1)
    route(router(x, "", experts), config.num_experts_per_tok, softmax=true, renormalize=renormalize,
          scale=1 if renormalize else config.routed_scaling_factor, groups=groups, kept_groups=kept)

  # The shared experts come first, so that the sum of the routed ones can end the layer.
  sparse(x, h): |
    chosen = routing(h, "mlp.gate")
    shared = config.moe_intermediate_size * (config.n_shared_experts ?? 0)
    x = x + gated_mlp(h, "mlp.shared_experts", shared, activation, mlp_bias) if shared else x
    x + gated_experts(h, "mlp.experts", chosen, experts, config.moe_intermediate_size, activation)

  has_dense_mlp(layer): layer < config.first_k_dense_replace or layer % config.moe_layer_freq

  feed_forward(x, h, layer): |
    x + gated_mlp(h, "mlp", config.intermediate_size, activation, mlp_bias) if has_dense_mlp(layer) else sparse(x, h)
