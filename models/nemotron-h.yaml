# Nemotron-H and Nemotron 3: each layer is one mixer, either Mamba2, attention without positions, an MLP, or experts.
architectures: NemotronHForCausalLM
model_type: nemotron_h

defaults:
  conv_kernel: 4
  layer_norm_epsilon: 1e-5
  mamba_head_dim: 64
  mamba_hidden_act: silu
  mamba_num_heads: 128
  max_position_embeddings: 4096
  mlp_bias: false
  mlp_hidden_act: relu2
  n_group: 1
  n_groups: 8
  n_routed_experts: 8
  norm_topk_prob: true
  num_experts_per_tok: 2
  num_key_value_heads: 8
  routed_scaling_factor: 1
  ssm_state_size: 128
  tie_word_embeddings: false
  topk_group: 1
  use_bias: false
  use_conv_bias: true

spellings:
  model.: backbone.

ignore: mtp.* # the layers that predict further tokens

harmless: [
  # What the schedule and the tensors tell, and other names for it
  num_hidden_layers, expand, mamba_expand, mamba_proj_bias, mamba_num_groups, mamba_state_dim, num_query_groups,
  n_shared_experts,
  # Unused in NVIDIA's code too
  rms_norm_eps, norm_eps, rope_theta, partial_rotary_factor, mamba_dt_min, mamba_dt_max, mamba_dt_init_floor,
  # Unread under a schedule without experts
  "moe_*_size", n_routed_experts, num_experts_per_tok, n_group, topk_group, norm_topk_prob, routed_scaling_factor,
  # For NVIDIA's kernels, and for predicting further tokens
  moe_shared_expert_overlap, num_nextn_predict_layers, "mtp_*",
  # In a GGUF file
  "*.rope.*", "*.expert_shared_count", "*.layer_norm_rms_epsilon",
]

let:
  heads: config.num_attention_heads
  groups: config.mamba_n_groups ?? config.n_groups
  activation: activation_named(config.mlp_hidden_act)
  eps: config.layer_norm_epsilon
  tied: config.tie_word_embeddings

gguf:
  architecture: [nemotron_h, nemotron_h_moe]
  config:
    layers_block_type: |
      mambas, attentions, routed = [gguf_layers_with(name) for name in ["ssm_a", "attn_q.weight", "exp_probs_b.bias"]]
      ["M" if i in mambas else "*" if i in attentions else "E" if i in routed else "-" for i in range(gguf.block_count)]
    layer_norm_epsilon: gguf.attention.layer_norm_epsilon ?? gguf.attention.layer_norm_rms_epsilon
    mamba_num_heads: gguf.ssm.time_step_rank
    mamba_head_dim: gguf.ssm.inner_size / gguf.ssm.time_step_rank
    ssm_state_size: gguf.ssm.state_size
    n_groups: gguf.ssm.group_count
    conv_kernel: gguf.ssm.conv_kernel
    use_bias: gguf_any_layer_has("ssm_in.bias")
    use_conv_bias: gguf_any_layer_has("ssm_conv1d.bias")
    n_routed_experts: gguf.expert_count
    num_experts_per_tok: gguf.expert_used_count
    n_group: gguf.expert_group_count or 1
    topk_group: gguf.expert_group_used_count or 1
    norm_topk_prob: gguf.expert_weights_norm ?? false
    routed_scaling_factor: gguf.expert_weights_scale or 1
    moe_intermediate_size: gguf.expert_feed_forward_length
    moe_shared_expert_intermediate_size: gguf.expert_shared_feed_forward_length
    moe_latent_size: gguf.moe_latent_size or null
  tensors:
    embeddings: token_embd
    norm_f: output_norm
    N.norm: blk.N.attn_norm
    N.mixer.in_proj: blk.N.ssm_in
    N.mixer.conv1d: blk.N.ssm_conv1d
    N.mixer.dt_bias: blk.N.ssm_dt.bias
    N.mixer.A_log: log(-gguf_tensor("blk.N.ssm_a"))
    N.mixer.D: blk.N.ssm_d
    N.mixer.norm: blk.N.ssm_norm
    N.mixer.out_proj: blk.N.ssm_out
    N.mixer.q_proj: gguf_swap("blk.N.attn_q", config.head_dim // 2, 2) # as for rope, though there is none
    N.mixer.k_proj: gguf_swap("blk.N.attn_k", config.head_dim // 2, 2)
    N.mixer.v_proj: blk.N.attn_v
    N.mixer.o_proj: blk.N.attn_output
    N.mixer.up_proj: blk.N.ffn_up
    N.mixer.down_proj: blk.N.ffn_down
    N.mixer.gate: blk.N.ffn_gate_inp
    N.mixer.gate.e_score_correction_bias: blk.N.exp_probs_b.bias
    N.mixer.shared_experts.up_proj: blk.N.ffn_up_shexp
    N.mixer.shared_experts.down_proj: blk.N.ffn_down_shexp
    N.mixer.fc1_latent_proj: blk.N.ffn_latent_down
    N.mixer.fc2_latent_proj: blk.N.ffn_latent_up
    N.mixer.experts.E.up_proj: gguf_part("blk.N.ffn_up_exps", E)
    N.mixer.experts.E.down_proj: gguf_part("blk.N.ffn_down_exps", E)

layers:
  mamba(x): |
    x + mamba2(rms_norm(x, "norm", eps), "mixer", config.mamba_num_heads, config.mamba_head_dim, config.ssm_state_size,
               groups, config.mamba_d_conv ?? config.conv_kernel, activation_named(config.mamba_hidden_act),
               config.mamba_dt_limit ?? config.time_step_limit ?? [0, inf], eps, groups, config.use_bias,
               config.mamba_conv_bias ?? config.use_conv_bias)

  attention(x): |
    head_dim = config.head_dim ?? config.attention_head_dim ?? 128
    x + self_attention(rms_norm(x, "norm", eps), "mixer", heads, config.num_key_value_heads ?? heads, head_dim, null)

  mlp(x): x + plain_mlp(rms_norm(x, "norm", eps), "mixer", config.intermediate_size, activation, config.mlp_bias)

  # With `moe_latent_size`, the routed experts work on a narrower row.
  moe(x): |
    h = rms_norm(x, "norm", eps)
    experts, latent, bias = config.num_local_experts ?? config.n_routed_experts, config.moe_latent_size, config.mlp_bias
    routing = sigmoid_routing(h, "mixer.gate", experts, config.num_experts_per_tok, config.norm_topk_prob,
                              config.routed_scaling_factor, config.n_group, config.topk_group)
    x = x + plain_mlp(h, "mixer.shared_experts", config.moe_shared_expert_intermediate_size, activation, bias)
    h = h if latent == null else linear(h, "mixer.fc1_latent_proj", latent, bias)
    h = plain_experts(h, "mixer.experts", routing, experts, config.moe_intermediate_size, activation)
    x + (h if latent == null else linear(h, "mixer.fc2_latent_proj", width(x), bias))

context_limit: config.max_position_embeddings

schedule: |
  [choose("layer type", kind, linear_attention=mamba, mamba=mamba, M=mamba,
          full_attention=attention, attention=attention, "*"=attention, mlp=mlp, "-"=mlp, moe=moe, E=moe)
   for kind in config.layers_block_type ?? config.layer_types ?? characters(config.hybrid_override_pattern)]

model: |
  x = embedding("model.embeddings", config.vocab_size, config.hidden_size, tied_to="lm_head" if tied else null)
  x = rms_norm(stack(schedule, "model.layers", x), "model.norm_f", eps)
  linear(x, "lm_head", config.vocab_size, tied_to="model.embeddings" if tied else null)
