# LFM2 and LFM2.5, and the text model of LFM2-VL: short gated convolutions, with attention in a few layers.
architectures: [Lfm2ForCausalLM, LFM2ForCausalLM, Lfm2VlForConditionalGeneration]
model_type: [lfm2, lfm2_vl]

config_section: text_config

defaults:
  block_auto_adjust_ff_dim: true
  block_ffn_dim_multiplier: 1
  block_multiple_of: 256
  conv_L_cache: 3
  conv_bias: false
  intermediate_size: 12288
  max_position_embeddings: 128000
  norm_eps: 1e-5
  num_key_value_heads: 8
  rope_theta: 1000000
  tie_word_embeddings: true

spellings:
  model.: model.language_model.

towers: [model.vision_tower.*, model.multi_modal_projector.*]

harmless: [
  # Other names for the sizes
  block_dim, conv_dim, conv_dim_out, num_heads,
  # Training
  "*_init_scale", "*_use_xavier_init", "*_te_autocast", "*_use_quantized_params", "*sequence_parallel_norm_across_tp",
  # Images
  vision_config, vision_feature_layer, image_token_id, image_token_index, "projector_*", downsample_factor,
  do_image_splitting, encoder_patch_size, tile_size, "m??_tiles", "m??_image_tokens", max_num_patches,
  max_pixels_tolerance, use_thumbnail, use_image_special_tokens,
]

neutral:
  block_norm_eps: value == eps or null
  block_use_swiglu: value
  use_pos_enc: value
  rope_theta: value == rope_theta() or null # unread if no layer has rope
  theta: value == rope_theta() or null # its first name

let:
  heads: config.num_attention_heads
  kv_heads: config.num_key_value_heads
  head_dim: config.head_dim ?? config.hidden_size // heads
  eps: config.norm_eps
  tied: config.tie_embedding ?? config.tie_word_embeddings
  # To adjust is to take two thirds, and with a multiplier to round up as well.
  mlp_width: |
    stated = config.block_ff_dim ?? config.intermediate_size
    multiplier, multiple = config.block_ffn_dim_multiplier, config.block_multiple_of
    adjusted = 2 * stated // 3
    adjusted = adjusted if multiplier == null else (multiplier * adjusted // 1 + multiple - 1) // multiple * multiple
    adjusted if config.block_auto_adjust_ff_dim else stated

gguf:
  architecture: lfm2
  config:
    full_attn_idxs: gguf_layers_with("attn_q.weight")
    norm_eps: gguf.attention.layer_norm_rms_epsilon
    block_auto_adjust_ff_dim: false
    conv_L_cache: gguf.shortconv.l_cache
    conv_bias: gguf_any_layer_has("shortconv.conv.bias")
  tensors:
    embedding_norm: token_embd_norm
    N.operator_norm: blk.N.attn_norm
    N.ffn_norm: blk.N.ffn_norm
    N.conv.in_proj: blk.N.shortconv.in_proj
    N.conv.conv: blk.N.shortconv.conv
    N.conv.out_proj: blk.N.shortconv.out_proj
    N.self_attn.q_layernorm: blk.N.attn_q_norm
    N.self_attn.k_layernorm: blk.N.attn_k_norm
    N.self_attn.out_proj: blk.N.attn_output
    N.feed_forward.w1: blk.N.ffn_gate
    N.feed_forward.w2: blk.N.ffn_down
    N.feed_forward.w3: blk.N.ffn_up

layers:
  mlp(x, module): linear(silu(linear(x, "w1", mlp_width)) * linear(x, "w3", mlp_width), "w2", width(x))

  feed_forward(x, layer): x + mlp(rms_norm(x, "ffn_norm", eps), "feed_forward")

  short_conv(x, module): |
    b, c, u = split(linear(x, "in_proj", 3 * width(x), config.conv_bias), [width(x)] * 3)
    h = causal_conv(b * u, "conv", config.conv_L_cache, config.conv_bias)
    linear(c * h, "out_proj", width(x), config.conv_bias)

  normed_attention(x, module): |
    q, k, v = project_qkv(x, heads, kv_heads, head_dim)
    q, k = head_norm(q, "q_layernorm", eps, head_dim), head_norm(k, "k_layernorm", eps, head_dim)
    linear(attend_rotated(q, k, v, head_dim, rope_angles(head_dim)), "out_proj", width(x))

  conv(x, layer): feed_forward(x + short_conv(rms_norm(x, "operator_norm", eps), "conv"), layer)

  attention(x, layer): feed_forward(x + normed_attention(rms_norm(x, "operator_norm", eps), "self_attn"), layer)

context_limit: rope_context_limit()

schedule: |
  layers = range(config.num_hidden_layers)
  usual = ["full_attention" if i in (config.full_attn_idxs ?? layers) else "conv" for i in layers]
  [choose("layer type", (config.layer_types ?? usual)[i], conv=conv, full_attention=attention) for i in layers]

model: |
  x = embedding("model.embed_tokens", config.vocab_size, config.hidden_size, tied_to="lm_head" if tied else null)
  x = rms_norm(stack(schedule, "model.layers", x), "model.embedding_norm", eps)
  linear(x, "lm_head", config.vocab_size, tied_to="model.embed_tokens" if tied else null)
