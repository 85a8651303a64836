# Dense Granite: Llama with multipliers on the embedding, the scores, each branch and the logits.
extends: llama
architectures: GraniteForCausalLM
model_type: granite

defaults:
  attention_multiplier: 1
  embedding_multiplier: 1
  logits_scaling: 1
  residual_multiplier: 1

# Left in the GGUF file of a hybrid whose layers are all attention.
harmless: ["granite*.ssm.*", granite.expert_shared_feed_forward_length]

gguf:
  architecture: granite
  config:
    attention_multiplier: gguf.attention.scale or gguf_head_dim ** -0.5
    embedding_multiplier: gguf.embedding_scale or 1
    logits_scaling: gguf.logit_scale or 1
    residual_multiplier: gguf.residual_scale or 1

layers:
  # GGUF uses this key to say that a model has no positions.
  angles_of(layer): null if gguf.rope.scaling.finetuned == false else rope_angles(head_dim)

  attention(x, layer): |
    h = self_attention(x, "self_attn", heads, kv_heads, head_dim, angles_of(layer), qkv_bias, out_bias,
                       scale=config.attention_multiplier)
    h * config.residual_multiplier

  mlp(x): gated_mlp(x, "mlp", config.intermediate_size, activation, mlp_bias)

  feed_forward(x, h, layer): x + mlp(h) * config.residual_multiplier

model: |
  x = embedding("model.embed_tokens", config.vocab_size, config.hidden_size, tied_to="lm_head" if tied else null)
  x = rms_norm(stack(schedule, "model.layers", x * config.embedding_multiplier), "model.norm", eps)
  linear(x, "lm_head", config.vocab_size, tied_to="model.embed_tokens" if tied else null) / config.logits_scaling
