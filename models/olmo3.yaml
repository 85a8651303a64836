# OLMo 3: OLMo 2 with a window in three layers of four. Only the others' rope is stretched.
extends: olmo2
architectures: Olmo3ForCausalLM
model_type: olmo3

defaults:
  rope_theta: 500000
  sliding_window: 4096

harmless: rope_parameters.*_attention # unread if no layer has that type

gguf:
  architecture: olmo2
  when: gguf.attention.sliding_window
  config:
    layer_types: gguf_layer_types(4)
    rope_parameters.sliding_attention.rope_theta: gguf.rope.freq_base_swa

layers:
  slides(layer): |
    usual = "sliding_attention" if (layer + 1) % 4 else "full_attention"
    choose("layer type", usual if config.layer_types == null else config.layer_types[layer],
           sliding_attention=true, full_attention=false)

  window_of(layer): config.sliding_window if slides(layer) else null

  rope_settings(): config.rope_scaling or config.rope_parameters.full_attention or config.rope_parameters

  # A spec's theta, else that of the layers' own settings, else the model's.
  theta_of(own): (own.rope_theta if spec_config.rope_theta == null else null) ?? rope_setting("rope_theta")

  rope_theta(): theta_of(rope_settings() if rope_settings().rope_theta else config.rope_parameters.full_attention)

  angles_of(layer): |
    own = config.rope_parameters.sliding_attention
    rope_angles(head_dim, own, theta_of(own)) if slides(layer) else rope_angles(head_dim)
