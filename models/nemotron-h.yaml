# Nemotron-H: each layer is one mixer, either Mamba2, attention without positions, or an MLP.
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
  n_groups: 8
  num_key_value_heads: 8
  ssm_state_size: 128
  tie_word_embeddings: false
  use_bias: false
  use_conv_bias: true

spellings:
  model.: backbone.

harmless: [
  # What the schedule and the tensors tell, and other names for it
  num_hidden_layers, expand, mamba_expand, mamba_proj_bias, mamba_num_groups, mamba_state_dim, num_query_groups,
  # Unused in NVIDIA's code too
  rms_norm_eps, norm_eps, rope_theta, partial_rotary_factor, mamba_dt_min, mamba_dt_max, mamba_dt_init_floor,
  # For layers of experts, and for predicting further tokens
  "moe_*", n_routed_experts, n_shared_experts, num_experts_per_tok, n_group, topk_group, norm_topk_prob,
  routed_scaling_factor, num_nextn_predict_layers, "mtp_*",
]

let:
  heads: config.num_attention_heads
  groups: config.mamba_n_groups ?? config.n_groups
  eps: config.layer_norm_epsilon
  tied: config.tie_word_embeddings

layers:
  mamba(x): |
    x + mamba2(rms_norm(x, "norm", eps), "mixer", config.mamba_num_heads, config.mamba_head_dim, config.ssm_state_size,
               groups, config.mamba_d_conv ?? config.conv_kernel, activation_named(config.mamba_hidden_act),
               config.mamba_dt_limit ?? config.time_step_limit ?? [0, inf], eps, groups, config.use_bias,
               config.mamba_conv_bias ?? config.use_conv_bias)

  attention(x): |
    head_dim = config.head_dim ?? config.attention_head_dim ?? 128
    x + self_attention(rms_norm(x, "norm", eps), "mixer", heads, config.num_key_value_heads ?? heads, head_dim, null)

  mlp(x): |
    activation = activation_named(config.mlp_hidden_act)
    x + plain_mlp(rms_norm(x, "norm", eps), "mixer", config.intermediate_size, activation, config.mlp_bias)

context_limit: config.max_position_embeddings

schedule: |
  [choose("layer type", kind, linear_attention=mamba, mamba=mamba, M=mamba,
          full_attention=attention, attention=attention, "*"=attention, mlp=mlp, "-"=mlp)
   for kind in config.layers_block_type ?? config.layer_types ?? characters(config.hybrid_override_pattern)]

model: |
  x = embedding("model.embeddings", config.vocab_size, config.hidden_size, tied_to="lm_head" if tied else null)
  x = rms_norm(stack(schedule, "model.layers", x), "model.norm_f", eps)
  linear(x, "lm_head", config.vocab_size, tied_to="model.embeddings" if tied else null)
