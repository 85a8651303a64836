# yaml-language-server: $schema=../../docs/spec.schema.json
# StarCoder2, a family that ingot does not ship. docs/new-family.md explains each part.
extends: llama
architectures: Starcoder2ForCausalLM
model_type: starcoder2

defaults:
  hidden_act: gelu_pytorch_tanh
  norm_epsilon: 1e-5
  tie_word_embeddings: true
  use_bias: true

harmless: [mlp_type, norm_type]

let:
  eps: config.norm_epsilon
  qkv_bias: config.use_bias
  out_bias: config.use_bias

layers:
  window_of(layer): config.sliding_window

  mlp(x, module): |
    h = activation(linear(x, "c_fc", config.intermediate_size, config.use_bias))
    linear(h, "c_proj", width(x), config.use_bias)

  decoder(x, layer): |
    x = x + attention(layer_norm(x, "input_layernorm", eps), layer)
    x + mlp(layer_norm(x, "post_attention_layernorm", eps), "mlp")

model: |
  x = embedding("model.embed_tokens", config.vocab_size, config.hidden_size, tied_to="lm_head" if tied else null)
  x = layer_norm(stack(schedule, "model.layers", x), "model.norm", eps)
  linear(x, "lm_head", config.vocab_size, tied_to="model.embed_tokens" if tied else null)

gguf:
  architecture: starcoder2
  config:
    norm_epsilon: gguf.attention.layer_norm_epsilon
    use_bias: gguf_shape("blk.0.ffn_up.bias") != null
  tensors:
    N.self_attn.q_proj: blk.N.attn_q
    N.self_attn.k_proj: blk.N.attn_k
    N.mlp.c_fc: blk.N.ffn_up
    N.mlp.c_proj: blk.N.ffn_down
