# Llama 1 to 3 and what shares their layout, such as SmolLM2 and TinyLlama.
architectures: [LlamaForCausalLM, LLaMAForCausalLM]
model_type: llama

defaults:
  attention_bias: false
  hidden_act: silu
  max_position_embeddings: 2048
  mlp_bias: false
  rms_norm_eps: 1e-6
  rope_theta: 10000
  tie_word_embeddings: false

neutral:
  layer_types: |
    windows = [window_of(layer) for layer in range(config.num_hidden_layers)]
    value == ["full_attention" if window == null else "sliding_attention" for window in windows]

let:
  heads: config.num_attention_heads
  kv_heads: config.num_key_value_heads ?? heads
  head_dim: config.head_dim ?? config.hidden_size // heads
  activation: activation_named(config.hidden_act)
  eps: config.rms_norm_eps
  tied: config.tie_word_embeddings
  # What the families that extend this one change.
  qkv_bias: config.attention_bias
  out_bias: config.attention_bias
  mlp_bias: config.mlp_bias
  qk_norm_eps: null
  has_sinks: false
  gguf_interleaves_rope: true

gguf:
  architecture: llama
  tensors:
    N.self_attn.q_proj: gguf_rope_rows("blk.N.attn_q")
    N.self_attn.k_proj: gguf_rope_rows("blk.N.attn_k")

layers:
  # llama.cpp's converter moves the two rows of each rotated pair together.
  gguf_rope_rows(tensor): gguf_swap(tensor, head_dim // 2, 2) if gguf_interleaves_rope else tensor

  window_of(layer): null

  angles_of(layer): rope_angles(head_dim)

  attention(x, layer): |
    self_attention(x, "self_attn", heads, kv_heads, head_dim, angles_of(layer), qkv_bias, out_bias,
                   window=window_of(layer), norm_eps=qk_norm_eps, sinks=has_sinks)

  # Adds the MLP of `h` to `x`.
  feed_forward(x, h, layer): x + gated_mlp(h, "mlp", config.intermediate_size, activation, mlp_bias)

  decoder(x, layer): |
    x = x + attention(rms_norm(x, "input_layernorm", eps), layer)
    feed_forward(x, rms_norm(x, "post_attention_layernorm", eps), layer)

context_limit: rope_context_limit()

schedule: decoder * config.num_hidden_layers

model: |
  x = embedding("model.embed_tokens", config.vocab_size, config.hidden_size, tied_to="lm_head" if tied else null)
  x = rms_norm(stack(schedule, "model.layers", x), "model.norm", eps)
  linear(x, "lm_head", config.vocab_size, tied_to="model.embed_tokens" if tied else null)
