# Mamba2 as transformers saves it. It has no attention, and so no limit on its context.
architectures: Mamba2ForCausalLM
model_type: mamba2

defaults:
  conv_kernel: 4
  head_dim: 64
  hidden_act: silu
  layer_norm_epsilon: 1e-5
  n_groups: 8
  num_heads: 128
  state_size: 128
  tie_word_embeddings: false
  use_bias: false
  use_conv_bias: true

spellings:
  backbone.embeddings: backbone.embedding

# Mamba-Codestral's config has `norm_before_gate: true`, yet every implementation gates first.
harmless: [expand, intermediate_size, time_step_init_scheme, time_step_scale, norm_before_gate]

neutral:
  rms_norm: value

let:
  eps: config.layer_norm_epsilon
  tied: config.tie_word_embeddings
  norm_groups: config.n_groups # as in mamba_ssm; transformers takes the whole row

gguf:
  architecture: mamba2
  config:
    layer_norm_epsilon: gguf.attention.layer_norm_rms_epsilon
    num_heads: gguf.ssm.time_step_rank
    head_dim: gguf.ssm.inner_size / gguf.ssm.time_step_rank
    state_size: gguf.ssm.state_size
    n_groups: gguf.ssm.group_count
    conv_kernel: gguf.ssm.conv_kernel
    use_bias: gguf_any_layer_has("ssm_in.bias")
    use_conv_bias: gguf_any_layer_has("ssm_conv1d.bias")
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

layers:
  mamba(x): |
    x + mamba2(rms_norm(x, "norm", eps), "mixer", config.num_heads, config.head_dim, config.state_size,
               config.n_groups, config.conv_kernel, activation_named(config.hidden_act),
               config.time_step_limit ?? [0, inf], eps, norm_groups, config.use_bias, config.use_conv_bias)

schedule: mamba * config.num_hidden_layers

model: |
  x = embedding("backbone.embeddings", config.vocab_size, config.hidden_size, tied_to="lm_head" if tied else null)
  x = rms_norm(stack(schedule, "backbone.layers", x), "backbone.norm_f", eps)
  linear(x, "lm_head", config.vocab_size, tied_to="backbone.embeddings" if tied else null)
