# Gemma 2: a norm before and after each branch, a window in every other layer, and soft caps on scores and logits.
architectures: Gemma2ForCausalLM
model_type: gemma2

defaults:
  attention_bias: false
  attn_logit_softcapping: 50
  final_logit_softcapping: 30
  head_dim: 256
  hidden_activation: gelu_pytorch_tanh
  hidden_size: 2304
  intermediate_size: 9216
  max_position_embeddings: 8192
  num_attention_heads: 8
  num_hidden_layers: 26
  num_key_value_heads: 4
  query_pre_attn_scalar: 256
  rms_norm_eps: 1e-6
  rope_theta: 10000
  sliding_window: 4096
  tie_word_embeddings: true
  vocab_size: 256000

harmless: [cache_implementation, hidden_act, sliding_window_size] # the last two are other names, which nothing reads

neutral:
  use_bidirectional_attention: | # between the tokens of an image, it is of no concern
    value in [false, "vision"] or refuse("config.json has 'use_bidirectional_attention', but ingot's attention is causal")

let:
  heads: config.num_attention_heads
  activation: activation_named(config.hidden_activation)
  eps: config.rms_norm_eps
  tied: config.tie_word_embeddings
  # What the families that extend this one change.
  text_model: '"model"'
  window_period: 2
  has_qk_norms: false
  gguf_largest_layers: 46

gguf:
  architecture: gemma2
  config:
    attn_logit_softcapping: (gguf.attn_logit_softcapping ?? 50) or null
    final_logit_softcapping: (gguf.final_logit_softcapping ?? 30) or null
    sliding_window: gguf.attention.sliding_window ?? 4096
    layer_types: gguf_layer_types(2, window=gguf.attention.sliding_window ?? 4096)
    # No key has it. llama.cpp knows the one model in which it differs, the 27B, by its layers.
    query_pre_attn_scalar: |
      (gguf.embedding_length / gguf.attention.head_count if gguf.block_count == gguf_largest_layers
       else gguf.attention.key_length)
  tensors:
    model.norm: gguf_gain("output_norm")
    N.input_layernorm: gguf_gain("blk.N.attn_norm")
    N.post_attention_layernorm: gguf_gain("blk.N.post_attention_norm")
    N.pre_feedforward_layernorm: gguf_gain("blk.N.ffn_norm")
    N.post_feedforward_layernorm: gguf_gain("blk.N.post_ffw_norm")
    N.self_attn.q_norm: gguf_gain("blk.N.attn_q_norm")
    N.self_attn.k_norm: gguf_gain("blk.N.attn_k_norm")

layers:
  gguf_gain(tensor): gguf_tensor(tensor) - 1 # the converter adds 1

  norm(x, module, head_dim=width(x)): zero_centered_norm(x, "", eps, head_dim)

  has_sliding_type(layer): |
    ((layer + 1) % window_period != 0 if config.layer_types == null
     else choose("layer type", config.layer_types[layer], sliding_attention=true, full_attention=false))

  slides(layer): has_sliding_type(layer)

  window_of(layer): config.sliding_window if slides(layer) else null

  angles_of(layer, head_dim): rope_angles(head_dim)

  norm_and_rotate(x, norm_name, layer, head_dim): |
    rotate(norm(x, norm_name, head_dim) if has_qk_norms else x, angles_of(layer, head_dim), head_dim)

  capped_score(score): soft_capped(score, config.attn_logit_softcapping)

  attention(x, module, layer): |
    head_dim, bias = config.head_dim, config.attention_bias
    q = linear(x, "q_proj", heads * head_dim, bias)
    k = linear(x, "k_proj", config.num_key_value_heads * head_dim, bias)
    v = linear(x, "v_proj", config.num_key_value_heads * head_dim, bias)
    q, k = norm_and_rotate(q, "q_norm", layer, head_dim), norm_and_rotate(k, "k_norm", layer, head_dim)
    h = attend(q, k, v, head_dim, config.query_pre_attn_scalar ** -0.5, window_of(layer),
               score=null if config.attn_logit_softcapping == null else capped_score)
    linear(h, "o_proj", width(x), bias)

  decoder(x, layer): |
    x = x + norm(attention(norm(x, "input_layernorm"), "self_attn", layer), "post_attention_layernorm")
    h = gated_mlp(norm(x, "pre_feedforward_layernorm"), "mlp", config.intermediate_size, activation)
    x + norm(h, "post_feedforward_layernorm")

  all_layers(x, module): stack(schedule, "layers", x)

context_limit: rope_context_limit()

schedule: decoder * config.num_hidden_layers

model: |
  table = [text_model, "embed_tokens"]
  x = embedding(table, config.vocab_size, config.hidden_size, tied_to="lm_head" if tied else null)
  x = norm(all_layers(x * sqrt(width(x)), text_model), [text_model, "norm"])
  soft_capped(linear(x, "lm_head", config.vocab_size, tied_to=table if tied else null), config.final_logit_softcapping)
