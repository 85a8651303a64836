# Zamba2: Mamba2 layers, some of which first consult a transformer block. The blocks are few and taken in turn, so
# layers share their weights; each use has its own keys, values and low-rank adapters.
architectures: Zamba2ForCausalLM
model_type: zamba2

defaults:
  adapter_rank: 128
  add_bias_linear: false
  hidden_act: gelu
  mamba_d_conv: 4
  mamba_d_state: 64
  mamba_expand: 2
  mamba_ngroups: 1
  max_position_embeddings: 4096
  n_mamba_heads: 8
  num_mem_blocks: 1
  rms_norm_eps: 1e-5
  rope_theta: 10000
  tie_word_embeddings: true
  use_long_context: false
  use_mem_rope: false
  use_shared_attention_adapter: false

# What the tensors tell, or nothing uses.
harmless: [use_conv_bias, attention_hidden_size, ffn_hidden_size, kv_channels, num_query_groups]

neutral:
  rope_theta: value == rope_setting("rope_theta") or null # unread without `use_mem_rope`
  use_shared_mlp_adapter: value
  # What transformers derives from the other keys, and saves.
  attention_head_dim: value == head_dim
  hybrid_layer_ids: value == hybrids
  mamba_headdim: value == mamba_head_dim
  num_hidden_layers: value == length(kinds)

let:
  hidden: config.hidden_size
  heads: config.num_attention_heads
  head_dim: 2 * hidden // heads
  mamba_head_dim: config.mamba_expand * hidden // config.n_mamba_heads
  # A checkpoint's own `time_step_min` is only for its first weights.
  dt_limit: |
    [config.time_step_min, inf] if spec_config.time_step_min != null else config.time_step_limit ?? [0, inf]
  blocks: config.num_mem_blocks
  kinds: config.layers_block_type ?? config.layer_types
  hybrids: |
    [i for i in range(length(kinds)) if kinds[i] == "hybrid"]
  eps: config.rms_norm_eps
  tied: config.tie_word_embeddings
  conv_bias: true # as transformers builds it, whatever use_conv_bias is

layers:
  mixer(x, module): |
    mamba2(rms_norm(x, "input_layernorm", eps), "mamba", config.n_mamba_heads, mamba_head_dim, config.mamba_d_state,
           config.mamba_ngroups, config.mamba_d_conv, silu, dt_limit, eps=1e-5,
           norm_groups=config.mamba_ngroups, bias=config.add_bias_linear, conv_bias=conv_bias)

  # As in Zyphra's code; transformers only raises the limit.
  rope_theta(): rope_setting("rope_theta") * (8 ** (head_dim / (head_dim - 2)) if config.use_long_context else 1)

  # `y` is a shared projection of `x`. `module` holds this use's adapter.
  adapted(y, x, module): y + linear(linear(x, "0", config.adapter_rank), "1", width(y))

  projection(x, name, width, adapters, use): |
    y = linear(x, name, width)
    adapted(y, x, [adapters, use]) if config.use_shared_attention_adapter else y

  block_attention(x, module, use): |
    kv_width = (config.num_key_value_heads ?? heads) * head_dim
    angles = rope_angles(head_dim) if config.use_mem_rope else null
    q = rotate(projection(x, "q_proj", heads * head_dim, "linear_q_adapter_list", use), angles, head_dim)
    k = rotate(projection(x, "k_proj", kv_width, "linear_k_adapter_list", use), angles, head_dim)
    v = projection(x, "v_proj", kv_width, "linear_v_adapter_list", use)
    linear(attend(q, k, v, head_dim, (head_dim / 2) ** -0.5), "o_proj", hidden)

  block_mlp(x, module, use): |
    both = linear(x, "gate_up_proj", 2 * (config.intermediate_size ?? 4 * hidden), config.add_bias_linear)
    h = gate_halves(adapted(both, x, ["gate_up_proj_adapter_list", use]), activation_named(config.hidden_act))
    linear(h, "down_proj", hidden, config.add_bias_linear)

  block(x, module, use): |
    h = block_attention(rms_norm(x, "input_layernorm", eps), "self_attn", use)
    block_mlp(rms_norm(h, "pre_ff_layernorm", eps), "feed_forward", use)

  # Each use has its own path, as LoRA needs. A spec's schedule may have more uses than config.json.
  block_path(use): |
    ["/model.layers", hybrids[use if use < length(hybrids) else use % blocks], "shared_transformer"]

  # Each layer hands on the embedding, and how many hybrid layers there have been.
  mamba(x, embedded, use): x + mixer(x, ""), embedded, use

  hybrid(x, embedded, use): |
    h = linear(block(concat([x, embedded]), block_path(use), use), "linear", hidden)
    x + mixer(x + h, "mamba_decoder"), embedded, use + 1

context_limit: |
  stated = 16384 if config.use_long_context else config.max_position_embeddings
  rope_context_limit(stated=stated) if config.use_mem_rope else stated

shared: |
  [[block_path(use) for use in range(length(hybrids)) if use % blocks == block] for block in range(blocks)]

schedule: |
  [choose("layer type", kind, linear_attention=mamba, mamba=mamba, hybrid=hybrid) for kind in kinds]

model: |
  embedded = embedding("model.embed_tokens", config.vocab_size, hidden, tied_to="lm_head" if tied else null)
  x, _, _ = stack(schedule, "model.layers", [embedded, embedded, 0])
  x = rms_norm(x, "model.final_layernorm", eps)
  linear(x, "lm_head", config.vocab_size, tied_to="model.embed_tokens" if tied else null)
