# The text model of dense Qwen3.5: Gated DeltaNet mixers with gated attention in a few layers, each followed by an MLP.
architectures: [Qwen3_5ForConditionalGeneration, Qwen3_5ForCausalLM]
model_type: [qwen3_5, qwen3_5_text]

config_section: text_config

defaults:
  attention_bias: false
  full_attention_interval: 4
  head_dim: 256
  hidden_act: silu
  linear_conv_kernel_dim: 4
  linear_key_head_dim: 128
  linear_num_key_heads: 16
  linear_num_value_heads: 32
  linear_value_head_dim: 128
  max_position_embeddings: 32768
  num_attention_heads: 16
  num_key_value_heads: 4
  partial_rotary_factor: 0.25
  rms_norm_eps: 1e-6
  rope_theta: 10000
  tie_word_embeddings: false

spellings:
  # As saved without the vision tower, and as some releases of transformers 5 saved the whole model
  model.language_model.: [model., model.language_model.language_model.language_model.]

towers: [model.visual.*, model.language_model.visual.*]
ignore: [mtp.*] # the layer that predicts further tokens

harmless: [
  vision_config, image_token_id, video_token_id, vision_start_token_id, vision_end_token_id, language_model_only, mtp_*,
  rope_*.mrope_*, # for text, the same as plain rope
  mamba_ssm_dtype, # the state is always float32
  mlp_only_layers, # no layer has experts
  "*.rope.dimension_sections", "*.full_attention_interval", "*.attention.recurrent_layers", # GGUF's; the tensors tell
]

neutral:
  attn_output_gate: value
  output_gate_type: value in ["silu", "swish"]
  # These are unread if no layer has rope.
  rope_theta: value == rope_theta() or null
  "*partial_rotary_factor": value == rotary_factor or null

let:
  heads: config.num_attention_heads
  kv_heads: config.num_key_value_heads
  head_dim: config.head_dim
  rotary_factor: rope_setting("partial_rotary_factor")
  activation: activation_named(config.hidden_act)
  eps: config.rms_norm_eps
  tied: config.tie_word_embeddings
  gguf_first_value: 2 * config.linear_num_key_heads * config.linear_key_head_dim # after q and k
  # What the families that extend this one change.
  text_model: '"model.language_model"'
  delta_projections: separate_projections

gguf:
  architecture: qwen35
  config:
    layer_types: |
      ["linear_attention" if gguf_layer_has(i, "ssm_a") else "full_attention" for i in range(gguf.block_count)]
    partial_rotary_factor: gguf_rotary_factor
    linear_num_key_heads: gguf.ssm.group_count
    linear_num_value_heads: gguf.ssm.time_step_rank
    linear_key_head_dim: gguf.ssm.state_size
    linear_value_head_dim: gguf.ssm.inner_size / gguf.ssm.time_step_rank
    linear_conv_kernel_dim: gguf.ssm.conv_kernel
  tensors:
    # The converter adds 1 to the weights of the zero-centered norms.
    norm: gguf_tensor("output_norm") - 1
    N.input_layernorm: gguf_tensor("blk.N.attn_norm") - 1
    N.post_attention_layernorm: gguf_tensor("blk.N.post_attention_norm") - 1
    N.self_attn.q_norm: gguf_tensor("blk.N.attn_q_norm") - 1
    N.self_attn.k_norm: gguf_tensor("blk.N.attn_k_norm") - 1
    N.linear_attn.norm: blk.N.ssm_norm
    N.linear_attn.in_proj_qkv: gguf_value_heads("blk.N.attn_qkv", first=gguf_first_value)
    N.linear_attn.in_proj_z: gguf_value_heads("blk.N.attn_gate")
    N.linear_attn.in_proj_b: gguf_value_heads("blk.N.ssm_beta", run=1)
    N.linear_attn.in_proj_a: gguf_value_heads("blk.N.ssm_alpha", run=1)
    N.linear_attn.conv1d: gguf_value_heads("blk.N.ssm_conv1d", first=gguf_first_value)
    N.linear_attn.dt_bias: gguf_value_heads("blk.N.ssm_dt.bias", run=1)
    N.linear_attn.A_log: log(-gguf_tensor(gguf_value_heads("blk.N.ssm_a", run=1)))
    N.linear_attn.out_proj: gguf_value_heads("blk.N.ssm_out", axis=1)

layers:
  # GGUF has the first value head of every key head, then the second, and so on.
  gguf_value_heads(tensor, run=config.linear_value_head_dim, first=0, axis=0): |
    key_heads = config.linear_num_key_heads
    gguf_swap(tensor, config.linear_num_value_heads // key_heads, key_heads, run, first, axis)

  # Adds the MLP of `h` to `x`.
  add_mlp(x, h, layer): x + gated_mlp(h, "mlp", config.intermediate_size, activation)

  feed_forward(x, layer): add_mlp(x, zero_centered_norm(x, "post_attention_layernorm", eps), layer)

  linear_attention(x, layer): |
    h = zero_centered_norm(x, "input_layernorm", eps)
    h = gated_delta_net(h, "linear_attn", config.linear_num_value_heads, config.linear_num_key_heads,
                        config.linear_key_head_dim, config.linear_value_head_dim, config.linear_conv_kernel_dim,
                        activation, eps, delta_projections)
    feed_forward(x + h, layer)

  attention(x, layer): |
    h = zero_centered_norm(x, "input_layernorm", eps)
    angles = rope_angles(head_dim * rotary_factor // 1)
    h = gated_attention(h, "self_attn", heads, kv_heads, head_dim, angles, eps, config.attention_bias)
    feed_forward(x + h, layer)

context_limit: rope_context_limit()

schedule: |
  layers = range(config.num_hidden_layers)
  usual = ["linear_attention" if (i + 1) % config.full_attention_interval else "full_attention" for i in layers]
  [choose("layer type", (config.layer_types ?? usual)[i], linear_attention=linear_attention, mamba=linear_attention,
          full_attention=attention, attention=attention) for i in layers]

model: |
  table = [text_model, "embed_tokens"]
  x = embedding(table, config.vocab_size, config.hidden_size, tied_to="lm_head" if tied else null)
  x = zero_centered_norm(stack(schedule, [text_model, "layers"], x), [text_model, "norm"], eps)
  linear(x, "lm_head", config.vocab_size, tied_to=table if tied else null)
