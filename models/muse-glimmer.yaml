# The text model of Muse Glimmer: gated attention and norms on both sides of each branch. Most layers have a window and
# rope; every fourth, counting from the last, has neither.
extends: llama
architectures: MuseGlimmerForConditionalGeneration
model_type: [muse_glimmer, muse_glimmer_text]

config_section: text_config

defaults:
  final_logit_softcapping: 20
  head_dim: 128
  hidden_activation: silu
  max_position_embeddings: 131072
  num_key_value_heads: 2
  output_multiplier: 0.19611613513818404
  post_norm_eps: 1e-8
  qk_scale_factor: 3.87
  rms_norm_eps: 1e-5
  sliding_window: 2048

towers: [model.vision_tower.*, model.vision_adapter.*, model.vision_projection.*]

harmless: [vision_config, image_token_id, video_token_id, out_hidden_size, projector_hidden_*]

neutral:
  rope_theta: value == rope_theta() or null # unread if no layer has rope

let:
  activation: activation_named(config.hidden_activation)

layers:
  is_usually_local(layer): (config.num_hidden_layers - 1 - layer) % 4 != 0

  window_of(layer): |
    usual = "sliding_attention" if is_usually_local(layer) else "full_attention"
    choose("layer type", usual if config.layer_types == null else config.layer_types[layer],
           sliding_attention=config.sliding_window, full_attention=null)

  # As in transformers, a layer's own theta only says whether it has rope.
  angles_of(layer): |
    turns = is_usually_local(layer) if config.layer_rope_theta == null else config.layer_rope_theta[layer]
    rope_angles(head_dim) if turns else null

  attention(x, module, layer): |
    q, k, v = project_qkv(x, heads, kv_heads, head_dim, qkv_bias)
    gate = linear(x, "gate_proj", heads * head_dim)
    q, k = normalize(q, eps, heads) * config.qk_scale_factor, normalize(k, eps, kv_heads)
    h = attend_rotated(q, k, v, head_dim, angles_of(layer), window_of(layer))
    linear(h * sigmoid(gate), "o_proj", width(x), out_bias)

  decoder(x, layer): |
    h = attention(zero_centered_norm(x, "input_layernorm", eps), "self_attn", layer)
    x = x + zero_centered_norm(h, "post_attention_layernorm", config.post_norm_eps)
    h = gated_mlp(zero_centered_norm(x, "pre_feedforward_layernorm", eps), "mlp", config.intermediate_size, activation)
    x + zero_centered_norm(h, "post_feedforward_layernorm", config.post_norm_eps)

model: |
  table = "model.language_model.embed_tokens"
  x = normalize(embedding(table, config.vocab_size, config.hidden_size, tied_to="lm_head" if tied else null), eps)
  x = rms_norm(stack(schedule, "model.language_model.layers", x), "model.language_model.norm", eps)
  logits = linear(x, "lm_head", config.vocab_size, tied_to=table if tied else null)
  soft_capped(logits * config.output_multiplier, config.final_logit_softcapping)
