# The text model of Gemma 3: Gemma 2 with norms of q and k, and with windows and a rope of their own in five layers of six.
extends: gemma2
architectures: [Gemma3ForConditionalGeneration, Gemma3ForCausalLM]
model_type: [gemma3, gemma3_text]

config_section: text_config

defaults:
  attn_logit_softcapping: null
  final_logit_softcapping: null
  max_position_embeddings: 131072
  rope_local_base_freq: 10000
  rope_theta: 1000000
  sliding_window_pattern: 6
  vocab_size: 262208

spellings:
  model.language_model.: [language_model.model., model.] # as published, and as saved without the vision tower
  lm_head: language_model.lm_head

towers: ["*vision_tower.*", "*multi_modal_projector.*"]

harmless: [
  vision_config, mm_tokens_per_image, "bo?_token_*", "eoi_token_*", "image_token_*", _sliding_window_pattern,
  rope_parameters.*_attention, # unread if no layer has that type
]

let:
  text_model: '"model.language_model"'
  window_period: config.sliding_window_pattern
  has_qk_norms: true
  gguf_largest_layers: 62

gguf:
  architecture: gemma3
  config:
    attn_logit_softcapping: gguf.attn_logit_softcapping or null
    final_logit_softcapping: gguf.final_logit_softcapping or null
    sliding_window: gguf.attention.sliding_window or null
    layer_types: gguf_layer_types(6)
    rope_local_base_freq: gguf.rope.freq_base_swa ?? 10000
  tensors:
    language_model.norm: gguf_gain("output_norm")

layers:
  # Version 4 of transformers wrote `rope_scaling` and `rope_theta` for the layers without a window.
  angles_of(layer, head_dim): |
    own = config.rope_parameters.sliding_attention if slides(layer) else config.rope_parameters.full_attention
    settings = own if slides(layer) else config.rope_scaling or own
    key = "rope_local_base_freq" if slides(layer) else "rope_theta"
    rope_angles(head_dim, settings, spec_config[key] ?? settings.rope_theta ?? own.rope_theta ?? config[key])

context_limit: config.max_position_embeddings
