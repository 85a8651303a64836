# Bamba: Mamba2 mixers with attention in a few layers, each followed by a gated MLP.
architectures: BambaForCausalLM
model_type: bamba

defaults:
  attention_bias: false
  hidden_act: silu
  mamba_conv_bias: true
  mamba_d_conv: 4
  mamba_d_head: auto
  mamba_d_state: 256
  mamba_expand: 2
  mamba_n_groups: 1
  mamba_n_heads: 128
  mamba_proj_bias: false
  max_position_embeddings: 262144
  mlp_bias: false
  num_key_value_heads: 8
  rms_norm_eps: 1e-5
  rope_theta: 10000
  tie_word_embeddings: false

harmless: "*partial_rotary_factor" # transformers saves its own default beside the real one

neutral:
  rope_theta: value == rope_theta() or null # unread if no layer has rope

let:
  heads: config.num_attention_heads
  kv_heads: config.num_key_value_heads ?? heads
  head_dim: config.head_dim ?? config.hidden_size // heads
  rotary_factor: rope_setting("partial_rotary_factor") ?? (config.attn_rotary_emb ?? head_dim / 2) / head_dim
  mamba_heads: config.mamba_n_heads
  mamba_head_dim: |
    config.mamba_expand * config.hidden_size // mamba_heads if config.mamba_d_head == "auto" else config.mamba_d_head
  activation: activation_named(config.hidden_act)
  eps: config.rms_norm_eps
  tied: config.tie_word_embeddings
  norm_groups: config.mamba_n_groups # as in mamba_ssm; transformers takes the whole row

layers:
  add_branch(x, h): x + h

  feed_forward(x): |
    h = rms_norm(x, "pre_ff_layernorm", eps)
    x + gated_mlp(h, "feed_forward", config.intermediate_size, activation, config.mlp_bias)

  mamba(x): |
    h = rms_norm(x, "input_layernorm", eps)
    h = mamba2(h, "mamba", mamba_heads, mamba_head_dim, config.mamba_d_state, config.mamba_n_groups,
               config.mamba_d_conv, activation, config.time_step_limit ?? [0, inf], eps, norm_groups,
               config.mamba_proj_bias, config.mamba_conv_bias)
    feed_forward(add_branch(x, h))

  attention(x): |
    h = rms_norm(x, "input_layernorm", eps)
    angles = rope_angles(head_dim * rotary_factor // 1)
    feed_forward(x + self_attention(h, "self_attn", heads, kv_heads, head_dim, angles, config.attention_bias))

context_limit: rope_context_limit()

schedule: |
  [attention if i in (config.attn_layer_indices ?? []) else mamba for i in range(config.num_hidden_layers)]

model: |
  x = embedding("model.embed_tokens", config.vocab_size, config.hidden_size, tied_to="lm_head" if tied else null)
  x = rms_norm(stack(schedule, "model.layers", x), "model.final_layernorm", eps)
  linear(x, "lm_head", config.vocab_size, tied_to="model.embed_tokens" if tied else null)
