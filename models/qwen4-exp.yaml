# The text model of Qwen4-Exp: Qwen3.5's mixers and experts between gated residual streams, which take the place of its
# norms. Attention reads the blocks of tokens that an indexer chooses, and some layers add embeddings of n-grams.
extends: qwen3.5-moe
architectures: [Qwen4ExpForConditionalGeneration, Qwen4ExpForCausalLM]
model_type: [qwen4_exp, qwen4_exp_text]

defaults:
  hc_count: 4
  hc_lowrank: 320
  heads_per_ngram: 8
  hidden_size: 2048
  make_ngram_vocab_size_divisible_by: 128
  ngram_size: 3
  ngram_vocab_size_base: 20000000
  num_experts: 512
  num_experts_per_tok: 10
  num_hidden_layers: 40
  partial_rotary_factor: 1
  ple_conv_kernel_size: 4
  vocab_size: 248320

harmless: [
  seed, split_ngram_parts, # the tensors have the hashes that came of the first, and the parts
  number_of_conv_states,
]

neutral:
  indexer_kv_heads: value == 1

let:
  renormalizes: config.norm_topk_prob ?? true
  streams: config.hc_count
  block_tokens: config.indexer_compress_ratio
  rope_dim: head_dim * rotary_factor // 1

layers:
  stream_norm(x, module): normalize(x, eps, streams) * (1 + weight("weight", width(x), typical=0))

  # A branch reads the mean of the streams, with a gate on each column.
  read_streams(normed): |
    low = silu(linear(normed, "input_mix_weight_down", config.hc_lowrank) / streams)
    stream_mean(sigmoid(linear(low, "input_mix_weight_up", width(normed))) * normed, streams)

  # What a branch reads, and how much of its result each stream gets.
  connect(x, module): |
    normed = stream_norm(x, "hc_norm")
    after = 2 * sigmoid(linear(normed, "block_inject_weight", streams, sensitive=true) / streams)
    read_streams(normed), after

  join_streams(x, module): read_streams(stream_norm(x, "hc_norm"))

  # No n-gram reaches across the end of a text, as the model was trained to see that.
  ngrams(module): |
    ends = section_config.eos_token_id ?? stored_config.eos_token_id ?? config.eos_token_id
    end = (ends[0] if is_list(ends) else ends) ?? refuse("embeddings of n-grams need 'eos_token_id' in config.json")
    ngram_embedding("ngram_embedding", config.ple_embed_dim ?? config.hidden_size, config.ngram_size,
                    config.heads_per_ngram, end, "layer_multipliers", "ngram_heads_vocab_sizes", "ngram_heads_offsets",
                    config.ngram_vocab_size_base, config.make_ngram_vocab_size_divisible_by, shards="shard_")

  signed_sqrt(x): |
    size = max(x, -x)
    x / max(size, 1e-30) * sqrt(max(size, 1e-6))

  # The n-grams give one value, and a key for each stream, whose match with the stream gates that value.
  add_ngrams(x, module): |
    found = ngrams("ple_embedding")
    keys, value = linear(found, "key_proj", width(x)), linear(found, "value_proj", config.hidden_size)
    match = group_mean(stream_norm(keys, "norm_key") * stream_norm(x, "norm_query"), streams) * sqrt(width(value))
    h = spread(value, streams) * sigmoid(signed_sqrt(match))
    x + h + silu(causal_conv(stream_norm(h, "norm_conv"), "conv1d", config.ple_conv_kernel_size, dilation=config.ngram_size))

  # The blocks that each token attends to. A block's key is the mean of its tokens' keys, at the place of its first.
  indexer(x, module): |
    dim, top = config.indexer_head_dim, config.indexer_budget / block_tokens
    both = linear(x, "index_qk_proj", (config.indexer_n_heads + 1) * dim, sensitive=true)
    q, keys = split(both, [width(both) - dim, dim])
    q = rotate(zero_centered_norm(q, "q_layernorm", eps, dim), rope_angles(rope_dim), dim)
    keys = zero_centered_norm(pool(keys, null, null, block_tokens), "k_layernorm", eps)
    angles = (position - (block_tokens - 1)) * rope_frequencies(rope_dim, rope_settings(), rope_theta())
    best_entries(q, null, rotate(keys, angles, dim), block_tokens, top)

  block_attention(x): |
    blocks = null if config.indexer_n_heads == null else indexer(x, "self_attn.indexer")
    gated_attention(x, "self_attn", heads, kv_heads, head_dim, rope_angles(rope_dim), eps, config.attention_bias, blocks,
                    block_tokens ?? 1)

  delta_net(x): |
    gate = choose("output gate", config.output_gate_type ?? config.hidden_act, silu=silu, swish=silu, sigmoid=sigmoid)
    gated_delta_net(x, "linear_attn", config.linear_num_value_heads, config.linear_num_key_heads,
                    config.linear_key_head_dim, config.linear_value_head_dim, config.linear_conv_kernel_dim, activation,
                    eps, gate=gate)

  block(x, layer, mixer): |
    x = add_ngrams(x, "ple") if layer + 1 in (config.ple_layer_ids ?? []) else x
    h, after = connect(x, "attn_hyper_connection")
    x = x + mix(mixer(h), after, parts=1)
    h, after = connect(x, "mlp_hyper_connection")
    x + mix(add_mlp(0, h, layer), after, parts=1)

  linear_attention(x, layer): block(x, layer, delta_net)

  attention(x, layer): block(x, layer, block_attention)

schedule: |
  layers = range(config.num_hidden_layers)
  usual = ["linear_attention" if (i + 1) % config.full_attention_interval else "full_attention" for i in layers]
  [choose("layer type", (config.layer_types ?? usual)[i], linear_attention=linear_attention, full_attention=attention,
          qwen_sparse_attention=attention) for i in layers]

model: |
  table = [text_model, "embed_tokens"]
  x = embedding(table, config.vocab_size, config.hidden_size, tied_to="lm_head" if tied else null)
  x = join_streams(stack(schedule, [text_model, "layers"], spread(x, streams)), [text_model, "hyper_connection_mixer"])
  linear(x, "lm_head", config.vocab_size, tied_to=table if tied else null)
