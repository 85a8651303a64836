# DeepSeek-V4: several residual streams, joined by hyper-connections; attention over a window and over summaries of runs
# of tokens; experts in every layer, chosen by a table of tokens in the first few.
architectures: DeepseekV4ForCausalLM
model_type: deepseek_v4

defaults:
  compress_rope_theta: 160000
  hc_eps: 1e-6
  hc_mult: 4
  hc_sinkhorn_iters: 20
  head_dim: 512
  hidden_act: silu
  index_head_dim: 128
  index_n_heads: 64
  index_topk: 512
  max_position_embeddings: 1048576
  mlp_bias: false
  moe_intermediate_size: 2048
  n_routed_experts: 256
  num_experts_per_tok: 6
  num_hash_layers: 3
  o_groups: 8
  o_lora_rank: 1024
  q_lora_rank: 1024
  rms_norm_eps: 1e-6
  rope_theta: 10000
  routed_scaling_factor: 1.5
  scoring_func: sqrtsoftplus
  sliding_window: 128
  swiglu_limit: 10
  tie_word_embeddings: false

# From the names of transformers' modules to those of the published checkpoints.
spellings:
  model.layers: layers
  model.embed_tokens: embed
  model.norm: norm
  model.hc_head.hc_: hc_head_
  lm_head: head
  fn.weight: fn
  attn_hc.: hc_attn_
  ffn_hc.: hc_ffn_
  input_layernorm: attn_norm
  post_attention_layernorm: ffn_norm
  self_attn: attn
  .mlp.: .ffn.
  compressor.indexer.scorer.: indexer.
  compressor.indexer.q_b_proj: indexer.wq_b
  compressor.indexer.: indexer.compressor.
  compressor.kv_norm: compressor.norm
  position_bias: ape
  sinks: attn_sink
  q_a_norm: q_norm
  q_a_proj: wq_a
  q_b_proj: wq_b
  kv_proj: wkv
  o_a_proj: wo_a
  o_b_proj: wo_b
  .gate_proj: [.wgate, .w1]
  .down_proj: .w2
  .up_proj: .w3
  e_score_correction_bias: bias

ignore: [mtp.*, model.mtp.*]

harmless: [num_nextn_predict_layers, "*.embedding_length_out"] # for predicting further tokens

neutral:
  n_shared_experts: value == 1
  norm_topk_prob: value
  num_key_value_heads: value == 1
  topk_method: value == "noaux_tc"
  n_group: value == 1
  topk_group: value == 1
  rope_*.partial_rotary_factor: head_dim * value // 1 == rope_dim
  # In a GGUF file
  "*.expert_gating_func": value == 4 # the root of the softplus
  "*.expert_shared_count": value == 1
  "*.expert_weights_norm": value
  "*.swiglu_clamp_shexp": value == gguf.swiglu_clamp_exp

let:
  heads: config.num_attention_heads
  head_dim: config.head_dim
  streams: config.hc_mult
  experts: config.num_local_experts ?? config.n_routed_experts
  swiglu_limit: config.swiglu_limit or inf # as in DeepSeek's code, 0 is none
  activation: activation_named(config.hidden_act)
  eps: config.rms_norm_eps
  tied: config.tie_word_embeddings
  sparse_rate: config.compress_rate_csa ?? config.compress_rates.compressed_sparse_attention ?? 4
  heavy_rate: config.compress_rate_hca ?? config.compress_rates.heavily_compressed_attention ?? 128

  # A rope is its frequencies and its gain. Published configs stretch only that of the layers with summaries.
  rope_dim: |
    factor = rope_settings().main.partial_rotary_factor ?? config.partial_rotary_factor
    head_dim * factor // 1 if factor else (config.qk_rope_head_dim ?? head_dim // 8)
  main_rope: |
    settings = rope_settings().main
    rope_frequencies(rope_dim, settings, settings.rope_theta ?? config.rope_theta), rope_gain(settings)
  summary_rope: |
    own = rope_settings().compress
    frequencies = rope_frequencies(rope_dim, own ?? rope_settings(), own.rope_theta ?? config.compress_rope_theta)
    frequencies, rope_gain(own) if own != null else (rope_settings().attention_factor ?? 1)

gguf:
  architecture: deepseek4
  config:
    q_lora_rank: gguf.attention.q_lora_rank
    qk_rope_head_dim: gguf.rope.dimension_count
    o_groups: gguf.attention.output_group_count
    o_lora_rank: gguf.attention.output_lora_rank
    compress_ratios: gguf.attention.compress_ratios
    compress_rope_theta: gguf.attention.compress_rope_freq_base
    index_n_heads: gguf.attention.indexer.head_count
    index_head_dim: gguf.attention.indexer.key_length
    index_topk: gguf.attention.indexer.top_k
    hc_mult: gguf.hyper_connection.count
    hc_sinkhorn_iters: gguf.hyper_connection.sinkhorn_iterations
    hc_eps: gguf.hyper_connection.epsilon
    num_hash_layers: gguf.hash_layer_count
    n_routed_experts: gguf.expert_count
    num_experts_per_tok: gguf.expert_used_count
    moe_intermediate_size: gguf.expert_feed_forward_length
    routed_scaling_factor: gguf.expert_weights_scale
    swiglu_limit: gguf_uniform(gguf.swiglu_clamp_exp)
  tensors:
    hc_head.hc_fn: output_hc_fn
    hc_head.hc_base: output_hc_base.weight
    hc_head.hc_scale: output_hc_scale.weight
    N.attn_hc.fn: blk.N.hc_attn_fn
    N.attn_hc.base: blk.N.hc_attn_base.weight
    N.attn_hc.scale: blk.N.hc_attn_scale.weight
    N.ffn_hc.fn: blk.N.hc_ffn_fn
    N.ffn_hc.base: blk.N.hc_ffn_base.weight
    N.ffn_hc.scale: blk.N.hc_ffn_scale.weight
    N.self_attn.q_a_proj: blk.N.attn_q_a
    N.self_attn.q_a_norm: blk.N.attn_q_a_norm
    N.self_attn.q_b_proj: blk.N.attn_q_b
    N.self_attn.kv_proj: blk.N.attn_kv
    N.self_attn.kv_norm: blk.N.attn_kv_a_norm
    N.self_attn.sinks: blk.N.attn_sinks.weight
    N.self_attn.o_a_proj: blk.N.attn_output_a
    N.self_attn.o_b_proj: blk.N.attn_output_b
    N.self_attn.compressor.kv_proj: blk.N.attn_compressor_kv
    N.self_attn.compressor.gate_proj: blk.N.attn_compressor_gate
    N.self_attn.compressor.kv_norm: blk.N.attn_compressor_norm
    N.self_attn.compressor.position_bias: blk.N.attn_compressor_ape.weight
    N.self_attn.compressor.indexer.kv_proj: blk.N.indexer_compressor_kv
    N.self_attn.compressor.indexer.gate_proj: blk.N.indexer_compressor_gate
    N.self_attn.compressor.indexer.kv_norm: blk.N.indexer_compressor_norm
    N.self_attn.compressor.indexer.position_bias: blk.N.indexer_compressor_ape.weight
    N.self_attn.compressor.indexer.q_b_proj: blk.N.indexer.attn_q_b
    N.self_attn.compressor.indexer.scorer.weights_proj: blk.N.indexer.proj
    N.mlp.gate.e_score_correction_bias: blk.N.exp_probs_b.bias
    N.mlp.gate.tid2eid: blk.N.ffn_gate_tid2eid.weight
    N.mlp.shared_experts.gate_proj: blk.N.ffn_gate_shexp
    N.mlp.shared_experts.up_proj: blk.N.ffn_up_shexp
    N.mlp.shared_experts.down_proj: blk.N.ffn_down_shexp

layers:
  # Rope on the end of each head, as if the token were at `place`.
  turned(x, dim, rope, place=position): rotate(x, place * rope[0], dim, interleaved=true, last=true, gain=rope[1])

  # Each run of `rate` tokens in one row, at the place of the run's first.
  summaries(x, module, dim, rate, overlapping): |
    both = 2 * dim if overlapping else dim
    values, scores = [linear(x, name, both, sensitive=true) for name in ["kv_proj", "gate_proj"]]
    mean = pool(values, scores, weight("position_bias", both, typical=0, rows=rate), rate, overlapping)
    turned(rms_norm(mean, "kv_norm", eps), dim, summary_rope, position - (rate - 1))

  # The summaries that each token attends to.
  indexer(x, q_latent, module): |
    count, dim = config.index_n_heads, config.index_head_dim
    weights = linear(x, "scorer.weights_proj", count, sensitive=true)
    q = turned(linear(q_latent, "q_b_proj", count * dim), dim, summary_rope)
    best_entries(q, weights, summaries(x, "", dim, sparse_rate, true), sparse_rate, config.index_topk)

  # `rate` is null for a window alone. Values are the keys, so the result has their rope, and is turned back.
  attention(x, module, rate, sparse): |
    rope = main_rope if rate == null else summary_rope
    q_latent = rms_norm(linear(x, "q_a_proj", config.q_lora_rank), "q_a_norm", eps)
    entries = turned(rms_norm(linear(x, "kv_proj", head_dim), "kv_norm", eps), head_dim, rope)
    q = turned(normalize(linear(q_latent, "q_b_proj", heads * head_dim), eps, heads), head_dim, rope)
    h = attend_latent(q, entries, heads, head_dim ** -0.5, window=config.sliding_window, sinks=weight("sinks", heads),
                      summaries=summaries(x, "compressor", head_dim, rate, sparse) if rate else null, every=rate ?? 1,
                      selected=indexer(x, q_latent, "compressor.indexer") if sparse else null)
    h = head_linear(turned(h, head_dim, rope, -position), "o_a_proj", config.o_groups, config.o_lora_rank)
    linear(h, "o_b_proj", width(x))

  clamped(gate, up, activation): activation(min(gate, swiglu_limit)) * clamp(up, -swiglu_limit, swiglu_limit)

  is_hashed(layer): |
    usual = "hash_moe" if layer < config.num_hash_layers else "moe"
    choose("MLP type", usual if config.mlp_layer_types == null else config.mlp_layer_types[layer], hash_moe=true, moe=false)

  sparse_mlp(x, module, hashed): |
    routing = route(scores_named(router(x, "gate", experts), config.scoring_func), config.num_experts_per_tok,
                    softmax=config.scoring_func == "softmax", renormalize=true, scale=config.routed_scaling_factor,
                    bias=null if hashed else weight("gate.e_score_correction_bias", experts, typical=0),
                    table="gate.tid2eid" if hashed else null)
    shared = gated_mlp(x, "shared_experts", config.moe_intermediate_size, activation, config.mlp_bias, clamped)
    shared + gated_experts(x, "experts", routing, experts, config.moe_intermediate_size, activation, clamped)

  connect(x, module): hyper_connection(x, "", streams, config.hc_sinkhorn_iters, config.hc_eps, eps)

  block(x, layer, rate, sparse): |
    h, after, among = connect(x, "attn_hc")
    x = add_to_streams(x, attention(rms_norm(h, "input_layernorm", eps), "self_attn", rate, sparse), after, among)
    h, after, among = connect(x, "ffn_hc")
    add_to_streams(x, sparse_mlp(rms_norm(h, "post_attention_layernorm", eps), "mlp", is_hashed(layer)), after, among)

  sliding(x, layer): block(x, layer, null, false)

  compressed(x, layer): block(x, layer, heavy_rate, false)

  compressed_sparse(x, layer): block(x, layer, sparse_rate, true)

  by_ratio(ratio): |
    known = ratio in [0, 4, 128] or refuse("each of 'compress_ratios' must be 0, 4 or 128")
    sliding if ratio == 0 else compressed_sparse if ratio == 4 else compressed

  layer_type(layer): |
    named, ratios = config.layer_types, config.compress_ratios
    usual = compressed_sparse if layer > 2 and layer % 2 else compressed
    (choose("layer type", named[layer], sliding_attention=sliding, heavily_compressed_attention=compressed,
            compressed_sparse_attention=compressed_sparse) if named != null
     else usual if ratios == null else by_ratio(ratios[layer]))

  join_streams(x, module): |
    logits = linear(normalize(x, eps), "hc_fn", streams, sensitive=true)
    mix(x, sigmoid(logits * weight("hc_scale", 1) + weight("hc_base", streams, typical=0)) + config.hc_eps)

context_limit: rope_context_limit(rope_settings().compress ?? rope_settings())

schedule: |
  [layer_type(i) for i in range(config.num_hidden_layers)]

model: |
  x = embedding("model.embed_tokens", config.vocab_size, config.hidden_size, tied_to="lm_head" if tied else null)
  x = stack(schedule, "model.layers", spread(x, streams))
  x = rms_norm(join_streams(x, "model.hc_head"), "model.norm", eps)
  linear(x, "lm_head", config.vocab_size, tied_to="model.embed_tokens" if tied else null)
