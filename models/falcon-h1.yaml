# Falcon-H1: a Mamba2 mixer and attention side by side in each layer, with a multiplier on nearly every projection.
extends: llama
architectures: FalconH1ForCausalLM
model_type: falcon_h1

defaults:
  attention_in_multiplier: 1
  attention_out_multiplier: 1
  embedding_multiplier: 1
  key_multiplier: 1
  lm_head_multiplier: 1
  mamba_conv_bias: true
  mamba_d_conv: 4
  mamba_d_ssm: 1024
  mamba_d_state: 256
  mamba_expand: 2
  mamba_n_groups: 1
  mamba_n_heads: 128
  mamba_norm_before_gate: true
  mamba_proj_bias: false
  mamba_rms_norm: false
  max_position_embeddings: 8192
  num_key_value_heads: 8
  projectors_bias: false
  rms_norm_eps: 1e-5
  ssm_in_multiplier: 1
  ssm_out_multiplier: 1

harmless: mlp_expansion_factor # `intermediate_size` counts

neutral:
  mamba_d_head: value in ["auto", inner / mamba_heads]
  mamba_use_mlp: value

let:
  mamba_heads: config.mamba_n_heads
  inner: config.mamba_d_ssm ?? config.mamba_expand * config.hidden_size // 1
  groups: config.mamba_n_groups
  b_width: groups * config.mamba_d_state
  mlp_multipliers: config.mlp_multipliers ?? [1, 1]
  ssm_multipliers: config.ssm_multipliers ?? [1] * 5 # of z, x, B, C and dt
  xbc_multipliers: |
    [ssm_multipliers[1 if i < inner else 2 if i < inner + b_width else 3] for i in range(inner + 2 * b_width)]
  gguf_interleaves_rope: false

gguf:
  architecture: falcon-h1
  rescaled: | # by the multipliers
    ["embed_tokens", "lm_head", "[qkvo]_proj", "in_proj", "out_proj", "gate_proj", "down_proj"]
  config:
    mamba_d_ssm: gguf.ssm.inner_size
    mamba_n_heads: gguf.ssm.time_step_rank
    mamba_d_state: gguf.ssm.state_size
    mamba_n_groups: gguf.ssm.group_count
    mamba_d_conv: gguf.ssm.conv_kernel
    mamba_proj_bias: gguf_any_layer_has("ssm_in.bias")
    mamba_conv_bias: gguf_any_layer_has("ssm_conv1d.bias")
    projectors_bias: gguf_any_layer_has("ssm_out.bias")
    mamba_rms_norm: gguf_any_layer_has("ssm_norm.weight")
    mamba_norm_before_gate: false
  tensors:
    model.final_layernorm: output_norm
    N.pre_ff_layernorm.weight: blk.N.ffn_norm # which has no suffix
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
  gate_mixer(y, z): |
    (y * silu(z) if not config.mamba_rms_norm
     else rms_norm(y, "norm", eps, groups) * silu(z) if config.mamba_norm_before_gate
     else rms_norm(y * silu(z), "norm", eps, groups))

  mixer(x, module): |
    convolved = inner + 2 * b_width
    projected = linear(x, "in_proj", inner + convolved + mamba_heads, config.mamba_proj_bias)
    z, xbc, dt = split(projected, [inner, convolved, mamba_heads])
    y = mamba2_scan(xbc * xbc_multipliers, dt * ssm_multipliers[4], config.mamba_d_state, groups, config.mamba_d_conv,
                    activation, config.time_step_limit ?? [0, inf], config.mamba_conv_bias)
    linear(gate_mixer(y, z * ssm_multipliers[0]), "out_proj", width(x), config.projectors_bias)

  attention(x, module): |
    q, k, v = project_qkv(x, heads, kv_heads, head_dim, qkv_bias)
    h = attend_rotated(q, k * config.key_multiplier, v, head_dim, rope_angles(head_dim))
    linear(h, "o_proj", width(x), out_bias)

  multiplied_gate(gate, up, activation): activation(gate * mlp_multipliers[0]) * up

  decoder(x): |
    h = rms_norm(x, "input_layernorm", eps)
    x = x + mixer(h * config.ssm_in_multiplier, "mamba") * config.ssm_out_multiplier
    x = x + attention(h * config.attention_in_multiplier, "self_attn") * config.attention_out_multiplier
    h = rms_norm(x, "pre_ff_layernorm", eps)
    h = gated_mlp(h, "feed_forward", config.intermediate_size, activation, mlp_bias, multiplied_gate)
    x + h * mlp_multipliers[1]

model: |
  x = embedding("model.embed_tokens", config.vocab_size, config.hidden_size, tied_to="lm_head" if tied else null)
  x = rms_norm(stack(schedule, "model.layers", x * config.embedding_multiplier), "model.final_layernorm", eps)
  linear(x, "lm_head", config.vocab_size, tied_to="model.embed_tokens" if tied else null) * config.lm_head_multiplier
