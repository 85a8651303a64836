# Bloom: ALiBi in place of positions, so its context has no limit. Its q, k and v take turns, head by head.
architectures: [BloomForCausalLM, BloomModel]
model_type: bloom

defaults:
  apply_residual_connection_post_layernorm: false
  layer_norm_epsilon: 1e-5
  tie_word_embeddings: true

spellings:
  transformer.: ""

# Megatron's choices of kernels, and the length that it trained on.
harmless: [attention_softmax_in_fp32, masked_softmax_fusion, "skip_bias_add*", slow_but_exact, offset_alibi, seq_length]

let:
  hidden: config.n_embed ?? config.hidden_size
  heads: config.num_attention_heads ?? config.n_head
  head_dim: hidden / heads
  eps: config.layer_norm_epsilon
  tied: config.tie_word_embeddings

gguf:
  architecture: bloom
  config:
    layer_norm_epsilon: gguf.attention.layer_norm_epsilon
  tensors:
    word_embeddings: token_embd
    word_embeddings_layernorm: token_embd_norm
    ln_f: output_norm
    N.self_attention.query_key_value: gguf_swap("blk.N.attn_qkv", 3, heads, run=head_dim)
    N.self_attention.dense: blk.N.attn_output
    N.mlp.dense_h_to_4h: blk.N.ffn_up
    N.mlp.dense_4h_to_h: blk.N.ffn_down

layers:
  residual(x, normed): normed if config.apply_residual_connection_post_layernorm else x

  # The module may hold scales for an FP8 cache.
  attention(q, k, v, module): attend(q, k, v, head_dim, head_dim ** -0.5, slopes=alibi_slopes(heads))

  block(x): |
    h = layer_norm(x, "input_layernorm", eps)
    qkv = linear(h, "self_attention.query_key_value", 3 * hidden, bias=true, interleaved=[3, head_dim])
    q, k, v = split(qkv, [hidden] * 3)
    attended = attention(q, k, v, "self_attention")
    x = residual(x, h) + linear(attended, "self_attention.dense", hidden, bias=true)
    h = layer_norm(x, "post_attention_layernorm", eps)
    inner = gelu_tanh(linear(h, "mlp.dense_h_to_4h", 4 * hidden, bias=true))
    inner = inner / (weight("mlp.gelu_impl.scales", 4 * hidden, optional=true) ?? 1) # AWQ's
    residual(x, h) + linear(inner, "mlp.dense_4h_to_h", hidden, bias=true)

schedule: block * (config.num_hidden_layers ?? config.n_layer)

model: |
  x = embedding("transformer.word_embeddings", config.vocab_size, hidden, tied_to="lm_head" if tied else null)
  x = layer_norm(x, "transformer.word_embeddings_layernorm", eps)
  x = layer_norm(stack(schedule, "transformer.h", x), "transformer.ln_f", eps)
  linear(x, "lm_head", config.vocab_size, tied_to="transformer.word_embeddings" if tied else null)
