# Qwen2 and Qwen2.5: Llama with biases on q, k and v, and optionally a window in the later layers.
extends: llama
architectures: Qwen2ForCausalLM
model_type: qwen2

defaults:
  max_position_embeddings: 32768
  max_window_layers: 28
  num_key_value_heads: 32
  sliding_window: 4096
  use_sliding_window: false

harmless: use_mrope # for text, the same as plain rope

let:
  qkv_bias: true
  out_bias: false
  gguf_interleaves_rope: false

gguf:
  architecture: qwen2
  config:
    sliding_window: null # GGUF does not say which layers have one

layers:
  window_of(layer): |
    usual = "sliding_attention" if layer >= config.max_window_layers else "full_attention"
    slides = choose("layer type", usual if config.layer_types == null else config.layer_types[layer],
                    sliding_attention=true, full_attention=false)
    config.sliding_window if config.use_sliding_window and slides else null
