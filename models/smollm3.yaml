# SmolLM3: Llama without rope in some layers, which may have a window instead.
extends: llama
architectures: SmolLM3ForCausalLM
model_type: smollm3

defaults:
  max_position_embeddings: 32768
  no_rope_layer_interval: 4
  num_key_value_heads: 4
  rope_theta: 2000000
  tie_word_embeddings: true
  use_sliding_window: false

neutral:
  rope_theta: value == rope_theta() or null # unread if no layer has rope

gguf:
  architecture: smollm3
  config:
    sliding_window: null # GGUF does not say which layers have one, nor which have no rope

layers:
  # Despite its name, `no_rope_layers` has a 1 for each layer with rope.
  has_rope(layer): |
    (layer + 1) % config.no_rope_layer_interval if config.no_rope_layers == null else config.no_rope_layers[layer]

  angles_of(layer): rope_angles(head_dim) if has_rope(layer) else null

  window_of(layer): |
    usual = "sliding_attention" if config.use_sliding_window and not has_rope(layer) else "full_attention"
    choose("layer type", usual if config.layer_types == null else config.layer_types[layer],
           sliding_attention=config.sliding_window, full_attention=null)
