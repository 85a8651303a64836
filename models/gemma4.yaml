# The text model of Gemma 4: Gemma 3 with wider heads where there is no window. Its sizes differ in what they add: an
# embedding for each layer, last layers that attend to earlier ones' keys and values, or experts beside each MLP.
extends: gemma3
architectures: [Gemma4ForConditionalGeneration, Gemma4ForCausalLM]
model_type: [gemma4, gemma4_text]

defaults:
  attention_k_eq_v: false
  enable_moe_block: false
  global_head_dim: 512
  hidden_size_per_layer_input: 256
  num_hidden_layers: 30
  num_kv_shared_layers: 0
  sliding_window: 512
  use_double_wide_mlp: false
  vocab_size: 262144
  vocab_size_per_layer_input: 262144

towers: [model.audio_tower.*, model.embed_audio.*, model.embed_vision.*]

harmless: [audio_config, audio_token_id, "eoa_token_*", video_token_id, vision_soft_tokens_per_image]

let:
  first_sharer: config.num_hidden_layers - config.num_kv_shared_layers
  input_width: config.hidden_size_per_layer_input
  gguf_full_layers: |
    types = gguf_layer_types(6)
    [i for i in range(gguf.block_count) if types[i] == "full_attention"] or refuse("the GGUF file has windows in all layers")

neutral:
  "*.rope.dimension_count": value == config.global_head_dim
  "*.rope.dimension_count_swa": value == config.head_dim
  "*.attention.value_length_swa": true # the tensors tell

gguf:
  architecture: gemma4
  rescaled: |
    types = [gguf_type(["blk", i, "ffn_down_exps.weight"]) for i in range(gguf.block_count)]
    ["experts.down_proj", "experts.*.down_proj", "per_expert_scale"] if "NVFP4" in types else []
  config:
    head_dim: gguf.attention.key_length_swa
    global_head_dim: gguf.attention.key_length
    num_key_value_heads: gguf_of_layer(gguf.attention.head_count_kv, 0)
    num_global_key_value_heads: gguf_of_layer(gguf.attention.head_count_kv, gguf_full_layers[0])
    attention_k_eq_v: gguf_shape(["blk", gguf_full_layers[0], "attn_v.weight"]) == null
    num_kv_shared_layers: gguf.attention.shared_kv_layers ?? 0
    intermediate_size: gguf_of_layer(gguf.feed_forward_length, 0)
    use_double_wide_mlp: is_list(gguf_uniform(gguf.feed_forward_length))
    hidden_size_per_layer_input: gguf.embedding_length_per_layer_input ?? 0
    vocab_size_per_layer_input: (gguf_shape("per_layer_token_embd.weight") ?? gguf_shape("token_embd.weight"))[0]
    enable_moe_block: gguf_any_layer_has("ffn_gate_inp.weight")
    num_experts: gguf.expert_count
    top_k_experts: gguf.expert_used_count
    moe_intermediate_size: gguf.expert_feed_forward_length
    rope_scaling: null
    rope_parameters.sliding_attention.rope_theta: gguf.rope.freq_base_swa ?? 10000
    rope_parameters.full_attention.rope_theta: gguf.rope.freq_base ?? 10000
    rope_parameters.full_attention.rope_type: '"listed"'
    rope_parameters.full_attention.divisors: |
      gguf_floats("rope_freqs.weight") ?? refuse("the GGUF file has no tensor 'rope_freqs.weight'")
  tensors:
    embed_tokens_per_layer: per_layer_token_embd
    per_layer_model_projection: per_layer_model_proj
    per_layer_projection_norm: per_layer_proj_norm
    N.per_layer_input_gate: blk.N.inp_gate
    N.per_layer_projection: blk.N.proj
    N.post_per_layer_input_norm: blk.N.post_norm
    N.layer_scalar: blk.N.layer_output_scale.weight
    N.pre_feedforward_layernorm_2: blk.N.pre_ffw_norm_2
    N.post_feedforward_layernorm_1: blk.N.post_ffw_norm_1
    N.post_feedforward_layernorm_2: blk.N.post_ffw_norm_2
    N.router.proj: blk.N.ffn_gate_inp
    N.router.scale: blk.N.ffn_gate_inp.scale
    N.router.per_expert_scale: | # NVFP4 has these among the scales of its matrices
      scales = gguf_tensor("blk.N.ffn_down_exps.scale")
      scales * 0 + 1 if gguf_type("blk.N.ffn_down_exps.weight") == "NVFP4" else scales
    N.experts.gate_up_proj: blk.N.ffn_gate_up_exps # or else:
    N.experts.E.gate_proj: gguf_part("blk.N.ffn_gate_exps", E)
    N.experts.E.up_proj: gguf_part("blk.N.ffn_up_exps", E)
    N.experts.E.down_proj: gguf_part("blk.N.ffn_down_exps", E)

layers:
  gguf_gain(tensor): tensor

  gguf_of_layer(value, layer): value[layer] if is_list(value) else value

  norm(x, module, head_dim=width(x)): head_norm(x, "", eps, head_dim)

  # The last layer never has a window.
  slides(layer): layer + 1 < config.num_hidden_layers and has_sliding_type(layer)

  angles_of(layer, head_dim): |
    settings = config.rope_parameters["sliding_attention" if slides(layer) else "full_attention"]
    usual = [1e6 ** (-2 * i / head_dim) if i < head_dim // 8 else 0 for i in range(head_dim // 2)]
    (rope_angles(head_dim, settings, settings.rope_theta ?? refuse("config.json has no 'rope_theta' for a type of layer"))
     if config.rope_parameters != null else rope_angles(head_dim, null, 10000) if slides(layer) else position * usual)

  # A layer's heads of keys and values, and their size. transformers saves the published keys as `per_layer_config`.
  heads_of(layer): |
    own = null if config.per_layer_config == null else config.per_layer_config[layer]
    is_global = config.per_layer_config == null and not slides(layer)
    count = config.num_global_key_value_heads if is_global and config.attention_k_eq_v else own.num_key_value_heads
    count ?? config.num_key_value_heads, config.global_head_dim if is_global else own.head_dim ?? config.head_dim

  keys_and_values(x, layer, kv_heads, head_dim): |
    k = linear(x, "k_proj", kv_heads * head_dim, config.attention_bias)
    v = k if config.attention_k_eq_v and not slides(layer) else linear(x, "v_proj", width(k), config.attention_bias)
    gain = weight("k_norm.weight", head_dim, typical=head_dim ** -0.5) # the scores have no other scale
    k = rotate(normalize(k, eps, kv_heads) * tile(gain, kv_heads), angles_of(layer, head_dim), head_dim)
    k, normalize(v, eps, kv_heads)

  shared_keys_and_values(earlier): |
    ignoring(["k_proj", "v_proj", "k_norm", "v_norm"],
             earlier ?? refuse("'num_kv_shared_layers' leaves a layer with no earlier one of its type"))

  # `earlier` is the keys and values of the last layer of this type. Returns the result, and those that it used.
  sharing_attention(x, module, layer, earlier): |
    kv_heads, head_dim = heads_of(layer)
    q = linear(x, "q_proj", heads * head_dim, config.attention_bias)
    k, v = keys_and_values(x, layer, kv_heads, head_dim) if layer < first_sharer else shared_keys_and_values(earlier)
    h = attend(norm_and_rotate(q, "q_norm", layer, head_dim), k, v, head_dim, 1, window_of(layer))
    linear(h, "o_proj", width(x), config.attention_bias), [k, v]

  routed(x): |
    experts = config.num_experts
    h = normalize(x, eps) * (weight("router.scale", width(x)) * width(x) ** -0.5)
    routing = route(router(h, "router.proj", experts), config.top_k_experts, softmax=true, renormalize=true,
                    gains=weight("router.per_expert_scale", experts))
    h = gated_experts(norm(x, "pre_feedforward_layernorm_2"), "experts", routing, experts, config.moe_intermediate_size,
                      activation)
    norm(h, "post_feedforward_layernorm_2")

  feed_forward(x, layer): |
    inner = config.intermediate_size * (2 if config.use_double_wide_mlp and layer >= first_sharer else 1)
    h = gated_mlp(norm(x, "pre_feedforward_layernorm"), "mlp", inner, activation)
    norm(h, "post_feedforward_layernorm_1") + routed(x) if config.enable_moe_block else h

  # Each layer's input, from the token and from its embedding `x`.
  layer_inputs(x): |
    count = config.num_hidden_layers
    own = embedding("embed_tokens_per_layer", config.vocab_size_per_layer_input, count * input_width)
    h = linear(x, "per_layer_model_projection", width(own)) * width(x) ** -0.5
    h = norm(h, "per_layer_projection_norm", input_width) + own * sqrt(input_width)
    split(h * sqrt(0.5), [input_width] * count)

  with_layer_input(x, input): |
    h = activation(linear(x, "per_layer_input_gate", input_width)) * input
    x + norm(linear(h, "per_layer_projection", width(x)), "post_per_layer_input_norm")

  decoder(x, inputs, windowed, full, layer): |
    h, used = sharing_attention(norm(x, "input_layernorm"), "self_attn", layer, windowed if slides(layer) else full)
    x = x + norm(h, "post_attention_layernorm")
    x = x + norm(feed_forward(x, layer), "post_feedforward_layernorm")
    x = with_layer_input(x, inputs[layer]) if input_width else x
    x * weight("layer_scalar", 1), inputs, used if slides(layer) else windowed, full if slides(layer) else used

  all_layers(x, module): stack(schedule, "layers", [x, layer_inputs(x) if input_width else null, null, null])[0]
