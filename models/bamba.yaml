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

gguf:
  architecture: granitehybrid
  config:
    attn_layer_indices: gguf_layers_with("attn_q.weight")
    # The converter writes the whole head unless config.json has `attn_rotary_emb`.
    attn_rotary_emb: gguf.rope.dimension_count if gguf_rotary_factor < 1 else null
    mamba_d_head: gguf.ssm and gguf.ssm.inner_size / gguf.ssm.time_step_rank
    mamba_n_heads: gguf.ssm.time_step_rank
    mamba_d_state: gguf.ssm.state_size
    mamba_n_groups: gguf.ssm.group_count
    mamba_d_conv: gguf.ssm.conv_kernel
    mamba_proj_bias: gguf_any_layer_has("ssm_in.bias")
    mamba_conv_bias: gguf_any_layer_has("ssm_conv1d.bias")
  tensors:
    model.final_layernorm: output_norm
    N.pre_ff_layernorm: blk.N.ffn_norm
    N.self_attn.q_proj: gguf_swap("blk.N.attn_q", head_dim // 2, 2)
    N.self_attn.k_proj: gguf_swap("blk.N.attn_k", head_dim // 2, 2)
    N.feed_forward.gate_proj: blk.N.ffn_gate
    N.feed_forward.up_proj: blk.N.ffn_up
    N.feed_forward.down_proj: blk.N.ffn_down
    N.mamba.in_proj: blk.N.ssm_in
    N.mamba.conv1d: blk.N.ssm_conv1d
    N.mamba.dt_bias: blk.N.ssm_dt.bias
    N.mamba.A_log: log(-gguf_tensor("blk.N.ssm_a"))
    N.mamba.D: blk.N.ssm_d
    N.mamba.norm: blk.N.ssm_norm
    N.mamba.out_proj: blk.N.ssm_out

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
