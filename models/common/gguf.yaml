# How llama.cpp's converter spells what most families have (docs/gguf.md). A value after `??` is llama.cpp's default.

gguf:
  config:
    hidden_size: gguf.embedding_length
    num_hidden_layers: gguf.block_count - gguf.nextn_predict_layers if gguf.nextn_predict_layers else gguf.block_count
    intermediate_size: gguf_uniform(gguf.feed_forward_length)
    num_attention_heads: gguf_uniform(gguf.attention.head_count)
    num_key_value_heads: gguf_uniform(gguf.attention.head_count_kv ?? gguf.attention.head_count)
    head_dim: gguf.attention.key_length
    rms_norm_eps: gguf.attention.layer_norm_rms_epsilon
    max_position_embeddings: gguf.context_length
    sliding_window: gguf.attention.sliding_window or null
    vocab_size: (gguf_shape("token_embd.weight") ?? refuse("the GGUF file has no tensor 'token_embd.weight'"))[0]
    tie_word_embeddings: gguf_shape("output.weight") == null
    attention_bias: gguf_any_layer_has("attn_q.bias")
    mlp_bias: gguf_any_layer_has("ffn_up.bias")

    rope_parameters: null
    rope_theta: gguf.rope.freq_base ?? 10000
    rope_scaling.rope_type: gguf_rope_type
    rope_scaling.factor: gguf_rope_factor if gguf_rope_type in ["linear", "yarn"] else null
    rope_scaling.original_max_position_embeddings: gguf.rope.scaling.original_context_length if gguf_rope_type != null else null
    rope_scaling.divisors: gguf_floats("rope_freqs.weight")
    rope_scaling.short_factor: gguf_floats("rope_factors_short.weight") if gguf_rope_type == "longrope" else null
    rope_scaling.long_factor: gguf_floats("rope_factors_long.weight") if gguf_rope_type == "longrope" else null
    rope_scaling.beta_fast: gguf.rope.scaling.yarn_beta_fast if gguf_rope_type == "yarn" else null
    rope_scaling.beta_slow: gguf.rope.scaling.yarn_beta_slow if gguf_rope_type == "yarn" else null
    # `yarn_attn_factor` is either of two keys: the whole gain, which is above 1, or a factor on the usual one.
    rope_scaling.attention_factor: |
      ((gguf.rope.scaling.attn_factor ?? 1) if gguf_rope_type == "longrope"
       else gguf_yarn_factor if gguf_rope_type == "yarn" and gguf_yarn_factor > 1 else null)
    rope_scaling.attn_factor: gguf_yarn_factor if gguf_rope_type == "yarn" and gguf_yarn_factor < 1 else null

  tensors:
    embed_tokens: token_embd
    model.norm: output_norm
    lm_head: output
    N.input_layernorm: blk.N.attn_norm
    N.post_attention_layernorm: blk.N.ffn_norm
    N.post_feedforward_layernorm: blk.N.post_ffw_norm
    N.self_attn.q_proj: blk.N.attn_q
    N.self_attn.k_proj: blk.N.attn_k
    N.self_attn.v_proj: blk.N.attn_v
    N.self_attn.o_proj: blk.N.attn_output
    N.self_attn.q_norm: blk.N.attn_q_norm
    N.self_attn.k_norm: blk.N.attn_k_norm
    N.mlp.gate_proj: blk.N.ffn_gate
    N.mlp.up_proj: blk.N.ffn_up
    N.mlp.down_proj: blk.N.ffn_down
    N.mlp.gate: blk.N.ffn_gate_inp
    N.mlp.experts.gate_up_proj: blk.N.ffn_gate_up_exps # or else:
    N.mlp.experts.E.gate_proj: gguf_part("blk.N.ffn_gate_exps", E)
    N.mlp.experts.E.up_proj: gguf_part("blk.N.ffn_up_exps", E)
    N.mlp.experts.E.down_proj: gguf_part("blk.N.ffn_down_exps", E)

  # The layers that predict further tokens come last.
  ignore: |
    [["blk", gguf.block_count - 1 - i] for i in range(gguf.nextn_predict_layers ?? 0)]

let:
  gguf_rope_factor: (gguf.rope.scaling.factor ?? gguf.rope.scale_linear) or null
  gguf_rope_type: |
    named = gguf.rope.scaling.type ?? "linear"
    ("listed" if gguf_shape("rope_freqs.weight") != null
     else "longrope" if gguf_shape("rope_factors_long.weight") != null or named == "longrope"
     else null if named == "none" or gguf_rope_factor == null else named)
  gguf_head_dim: gguf.attention.key_length ?? gguf.embedding_length // gguf_uniform(gguf.attention.head_count)
  gguf_rotary_factor: ((gguf.rope.dimension_count ?? gguf_head_dim) + 0.5) / gguf_head_dim # its product is rounded down
  gguf_yarn_factor: gguf.rope.scaling.yarn_attn_factor ?? 1

layers:
  gguf_layer_has(layer, tensor): gguf_shape(["blk", layer, tensor]) != null

  gguf_layers_with(tensor): |
    [i for i in range(gguf.block_count) if gguf_layer_has(i, tensor)]

  gguf_any_layer_has(tensor): gguf_layers_with(tensor) != []

  # A number, which may be written once for each layer, and is then 0 for a layer that lacks the part.
  gguf_uniform(value): |
    given = [item for item in value if item] if is_list(value) else []
    given[0] if given != [] and given == [given[0]] * length(given) else value

  # The pattern is a flag for each layer, or the period after which a layer has no window.
  gguf_layer_types(usual_period, window=gguf.attention.sliding_window): |
    pattern = (gguf.attention.sliding_window_pattern ?? usual_period) if window else 1
    ["sliding_attention" if (pattern[i] if is_list(pattern) else pattern == 0 or (i + 1) % pattern) else "full_attention"
     for i in range(gguf.block_count)]

# The keys of the metadata, which start with the architecture's name.
harmless: [
  # The tensors tell
  "*.vocab_size", "*.attention.value_length",
  # These matter only under a type of rope that reads them
  "*.rope.scaling.finetuned", "*.rope.scaling.original_context_length", "*.rope.scaling.yarn_beta_*",
]

neutral:
  "*.attention.causal": value or refuse("the GGUF file has 'attention.causal' = false, but ingot's attention is always causal")
  "*.attention.sliding_window": value == 0 or value >= context
  "*.attention.clamp_kqv": value == 0
  "*.attention.max_alibi_bias": value == 0
  "*.attention.scale": value == 0
  "*.attention.temperature_scale": value == 0
  "*.attention.shared_kv_layers": value == 0
  "*.*_logit_softcapping": value == 0
  "*.logit_scale": value in [0, 1]
  "*.embedding_scale": value in [0, 1]
  "*.residual_scale": value in [0, 1]
  "*.expert_count": value == 0
  "*.expert_used_count": value == 0
  "*.expert_shared_feed_forward_length": value == 0 or null
  "*.expert_group_count": value <= 1
  "*.expert_group_used_count": value <= 1
  "*.pooling_type": value == 0 or null
  "*.rope.dimension_count": value == gguf_head_dim
  "*.rope.freq_base_swa": value == config.rope_theta
  "*.rope.scaling.factor": value in [0, 1] or gguf.rope.scaling.type == "none"
  "*.rope.scale_linear": value in [0, 1]
  "*.rope.scaling.attn_factor": value == 1
  "*.rope.scaling.yarn_attn_factor": value == 1
  "*.rope.scaling.yarn_ext_factor": value == 1
  "*.rope.scaling.yarn_log_multiplier": value == 0
