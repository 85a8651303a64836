# GPT-2: learned positions, layer norms, and matrices stored as [input, output].
architectures: GPT2LMHeadModel
model_type: gpt2

defaults:
  activation_function: gelu_new
  layer_norm_epsilon: 1e-5
  n_positions: 1024
  scale_attn_by_inverse_layer_idx: false
  scale_attn_weights: true
  tie_word_embeddings: true

narrow_f32: f16 # its logits lie near -100, and bf16 would lose their differences

spellings:
  transformer.: ""

ignore: ["*.attn.bias", "*.attn.masked_bias"] # the causal mask

harmless: [n_ctx, n_special, predict_special_tokens, "summary_*", reorder_and_upcast_attn]

let:
  hidden: config.hidden_size ?? config.n_embd
  head_dim: hidden / (config.num_attention_heads ?? config.n_head)
  eps: config.layer_norm_epsilon
  tied: config.tie_word_embeddings

gguf:
  architecture: gpt2
  config:
    layer_norm_epsilon: gguf.attention.layer_norm_epsilon
    n_inner: (gguf_shape("blk.0.ffn_up.weight") ?? [null])[0] # the converter's key is always four times the width
  tensors:
    wte: token_embd
    wpe: position_embd
    ln_f: output_norm
    N.ln_1: blk.N.attn_norm
    N.ln_2: blk.N.ffn_norm
    N.attn.c_attn: blk.N.attn_qkv
    N.attn.c_proj: blk.N.attn_output
    N.mlp.c_fc: blk.N.ffn_up
    N.mlp.c_proj: blk.N.ffn_down

layers:
  affine(x, name, width): linear(x, name, width, bias=true, transposed=true)

  attention(q, k, v, module, scale): attend(q, k, v, head_dim, scale) # the module may hold scales for an FP8 cache

  block(x, layer): |
    q, k, v = split(affine(layer_norm(x, "ln_1", eps), "attn.c_attn", 3 * hidden), [hidden] * 3)
    scale = head_dim ** -0.5 if config.scale_attn_weights else 1
    scale = scale / (layer + 1) if config.scale_attn_by_inverse_layer_idx else scale
    x = x + affine(attention(q, k, v, "attn", scale), "attn.c_proj", hidden)
    h = affine(layer_norm(x, "ln_2", eps), "mlp.c_fc", config.n_inner ?? 4 * hidden)
    x + affine(activation_named(config.activation_function)(h), "mlp.c_proj", hidden)

schedule: block * (config.num_hidden_layers ?? config.n_layer)

model: |
  x = embedding("transformer.wte", config.vocab_size, hidden, tied_to="lm_head" if tied else null)
  x = x + position_embedding("transformer.wpe", config.max_position_embeddings ?? config.n_positions, hidden)
  x = layer_norm(stack(schedule, "transformer.h", x), "transformer.ln_f", eps)
  linear(x, "lm_head", config.vocab_size, tied_to="transformer.wte" if tied else null)
