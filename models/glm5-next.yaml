# The text model of GLM-5.3-Flash: several residual streams, joined by hyper-connections; delta nets with a decay for each
# channel, and in a few layers latent attention over the blocks of tokens that an indexer chooses. Nothing has rope.
architectures: [Glm5NextForConditionalGeneration, Glm5NextForCausalLM]
model_type: [glm5_next, glm5_next_text]

config_section: text_config

defaults:
  attention_bias: false
  hc_eps: 1e-6
  hc_mult: 4
  hc_sinkhorn_iters: 20
  hidden_act: silu
  hidden_size: 4096
  index_head_dim: 128
  index_kpool: 16
  index_kpool_always_select_tail: true
  index_n_heads: 32
  index_skip_topk_offset: 2
  index_topk: 2048
  index_topk_freq: 1
  intermediate_size: 12288
  kv_lora_rank: 512
  linear_conv_kernel_dim: 4
  linear_head_dim: 128
  linear_lower_bound: -5
  linear_num_heads: 64
  max_position_embeddings: 1048576
  moe_intermediate_size: 2048
  n_group: 1
  n_routed_experts: 288
  n_shared_experts: 1
  norm_topk_prob: true
  num_attention_heads: 64
  num_experts_per_tok: 8
  num_hidden_layers: 45
  q_lora_rank: 1536
  qk_nope_head_dim: 256
  rms_norm_eps: 1e-5
  routed_scaling_factor: 2.5
  swiglu_limit: 10
  tie_word_embeddings: false
  topk_group: 1
  v_head_dim: 256
  vocab_size: 154880

# From the names of transformers' modules to those of the published checkpoints.
spellings:
  model.language_model.: model. # saved without the vision tower
  forget_gate.: ""
  fn.weight: fn
  attn_hc.: hc_attn_
  ffn_hc.: hc_ffn_
  compress_gate.weight: compress_gate

towers: [model.visual.*]

harmless: [
  vision_config, "image_*token_id", "video_*token_id",
  head_dim, qk_head_dim, num_key_value_heads, # derived from other sizes
  first_k_dense_replace, linear_attn_config.*_layers, # as in transformers, only the lists of layer types count
  rope_*, indexer_rope_interleave, # nothing is turned
  index_share_for_mtp_iteration, moe_router_dtype,
]

neutral:
  index_kpool_compress: value
  mhc: value
  mla_use_nope: value
  qk_rope_head_dim: value == 0
  scoring_func: value == "sigmoid"
  topk_method: value == "noaux_tc"

let:
  streams: config.hc_mult
  experts: config.num_local_experts ?? config.n_routed_experts
  activation: activation_named(config.hidden_act)
  eps: config.rms_norm_eps
  tied: config.tie_word_embeddings
  block_tokens: config.index_kpool

  # Published configs have the delta net's sizes in a mapping, which comes before the keys that transformers adds.
  linear_heads: config.linear_attn_config.num_heads ?? config.linear_num_heads
  linear_dim: config.linear_attn_config.head_dim ?? config.linear_head_dim
  taps: config.linear_attn_config.short_conv_kernel_size ?? config.linear_conv_kernel_dim
  lower_bound: |
    own = config.linear_attn_config
    bound = own.gate_lower_bound if own != null and "gate_lower_bound" in own else config.linear_lower_bound
    (bound ?? -5) if own != null and (own.safe_gate ?? true) else bound

layers:
  # The logarithm of each channel's decay.
  forget_gate(x, module): |
    logits = linear(linear(x, "f_a_proj", linear_dim), "f_b_proj", linear_heads * linear_dim)
    logits = logits + weight("dt_bias", width(logits), typical=-3)
    rate = exp(repeat(weight("A_log", linear_heads, typical=0), linear_dim))
    -rate * softplus(logits) if lower_bound == null else lower_bound * sigmoid(rate * logits)

  # The published checkpoints have a filter for each of q, k and v. transformers can save them as one.
  convolved(q, k, v): |
    (split(causal_conv(concat([q, k, v]), "conv1d", taps), [width(q)] * 3) if has_tensor("conv1d.weight")
     else [causal_conv(q, "q_conv1d", taps), causal_conv(k, "k_conv1d", taps), causal_conv(v, "v_conv1d", taps)])

  channel_delta_net(x, module): |
    q, k, v = [linear(x, name, linear_heads * linear_dim) for name in ["q_proj", "k_proj", "v_proj"]]
    beta, low_gate = sigmoid(linear(x, "b_proj", linear_heads)), linear(x, "g_a_proj", linear_dim)
    q, k, v = [activation(part) for part in convolved(q, k, v)]
    q, k = l2_normalize(q, linear_heads) * linear_dim ** -0.5, l2_normalize(k, linear_heads)
    decay, gate = forget_gate(x, "forget_gate"), sigmoid(linear(low_gate, "g_b_proj", width(v)))
    linear(head_norm(delta_rule(q, k, v, decay, beta), "o_norm", eps, linear_dim) * gate, "o_proj", width(x))

  # The blocks that each token attends to. A block's key is a weighted mean of its tokens' keys.
  indexer(x, q_latent, module): |
    count, dim = config.index_n_heads, config.index_head_dim
    keys, scores = [linear(x, name, dim, sensitive=true) for name in ["wk", "index_kpool_compress_gate"]]
    weights = linear(x, "weights_proj", count, sensitive=true)
    bias = weight("index_kpool_compress_ape", dim, typical=0, rows=block_tokens)
    keys = pool(layer_norm(keys, "k_norm", 1e-6), scores, bias, block_tokens)
    best_entries(linear(q_latent, "wq_b", count * dim), weights, keys, block_tokens, config.index_topk / block_tokens)

  has_indexer(layer): |
    given = config.indexer_types ?? config.index_topk_pattern
    usual = max(layer - config.index_skip_topk_offset + 1, 0) % max(config.index_topk_freq, 1) == 0
    (usual if given == null else choose("indexer type", (given if is_list(given) else characters(given))[layer],
                                        full=true, shared=false, F=true, S=false))

  # As `latent_attention`, without rope. A layer with no indexer takes the `blocks` of the last that had one.
  block_attention(x, module, blocks, layer): |
    heads, latent, key_dim = config.num_attention_heads, config.kv_lora_rank, config.qk_nope_head_dim
    head_rows, bias = key_dim + config.v_head_dim, config.attention_bias
    q_latent = rms_norm(linear(x, "q_a_proj", config.q_lora_rank, bias), "q_a_layernorm", eps)
    entries = rms_norm(linear(x, "kv_a_proj_with_mqa", latent, bias), "kv_a_layernorm", eps)
    q = linear(q_latent, "q_b_proj", heads * key_dim)
    blocks = (indexer(x, q_latent, "indexer") if has_indexer(layer)
              else blocks ?? refuse(["layer ", layer, " shares an indexer, but no attention before it has one"]))
    absorbed = head_linear(q, "kv_b_proj", heads, head_rows, latent, rows=key_dim, backwards=true)
    h = attend_latent(absorbed, entries, heads, key_dim ** -0.5, selected=blocks, every=block_tokens,
                      open_block=config.index_kpool_always_select_tail)
    linear(head_linear(h, "kv_b_proj", heads, head_rows, first=key_dim), "o_proj", width(x), bias), blocks

  clamped(gate, up, activation): |
    activation(min(gate, config.swiglu_limit)) * clamp(up, -config.swiglu_limit, config.swiglu_limit)

  dense_mlp(x, module): gated_mlp(x, "", config.intermediate_size, activation, join=clamped)

  # The routed experts take silu whatever `hidden_act` is.
  sparse_mlp(x, module): |
    inner = config.moe_intermediate_size
    routing = sigmoid_routing(x, "gate", experts, config.num_experts_per_tok, config.norm_topk_prob,
                              config.routed_scaling_factor, config.n_group, config.topk_group)
    shared = (gated_mlp(x, "shared_experts", inner * config.n_shared_experts, activation, join=clamped)
              if config.n_shared_experts else ignoring(["shared_experts"], 0))
    gated_experts(x, "experts", routing, experts, inner, silu, clamped) + shared

  connect(x, module): hyper_connection(x, "", streams, config.hc_sinkhorn_iters, config.hc_eps, eps)

  feed_forward(x, layer): |
    kind = ("dense" if layer < 3 else "sparse") if config.mlp_layer_types == null else config.mlp_layer_types[layer]
    mlp = choose("MLP type", kind, dense=dense_mlp, sparse=sparse_mlp)
    h, after, among = connect(x, "ffn_hc")
    add_to_streams(x, mlp(rms_norm(h, "post_attention_layernorm", eps), "mlp"), after, among)

  linear_attention(x, blocks, layer): |
    h, after, among = connect(x, "attn_hc")
    h = channel_delta_net(rms_norm(h, "input_layernorm", eps), "self_attn")
    feed_forward(add_to_streams(x, h, after, among), layer), blocks

  attention(x, blocks, layer): |
    h, after, among = connect(x, "attn_hc")
    h, blocks = block_attention(rms_norm(h, "input_layernorm", eps), "self_attn", blocks, layer)
    feed_forward(add_to_streams(x, h, after, among), layer), blocks

context_limit: config.max_position_embeddings

# Layers that predict further tokens are left out.
schedule: |
  layers = range(config.num_hidden_layers)
  usual = ["full_attention" if i % 4 == 3 else "linear_attention" for i in layers]
  further = range(max(config.num_nextn_predict_layers ?? 1, 1))
  ignoring([["model.language_model.layers", length(layers) + i] for i in further],
           [choose("layer type", (config.layer_types ?? usual)[i], linear_attention=linear_attention,
                   full_attention=attention, deepseek_sparse_attention=attention) for i in layers])

model: |
  table = "model.language_model.embed_tokens"
  x = embedding(table, config.vocab_size, config.hidden_size, tied_to="lm_head" if tied else null)
  x = stack(schedule, "model.language_model.layers", [spread(x, streams), null])[0]
  x = rms_norm(stream_mean(x, streams), "model.language_model.norm", eps)
  linear(x, "lm_head", config.vocab_size, tied_to=table if tied else null)
