# Mistral: Llama with a sliding window, unless that is null, in all layers or in those that `layer_types` names.
extends: llama
architectures: [MistralForCausalLM, MinistralForCausalLM]
model_type: [mistral, ministral]

defaults:
  max_position_embeddings: 131072
  num_key_value_heads: 8
  sliding_window: 4096

gguf:
  architecture: llama
  when: gguf.attention.sliding_window and not gguf.expert_count # a key that the converter leaves out

layers:
  window_of(layer): |
    choose("layer type", "sliding_attention" if config.layer_types == null else config.layer_types[layer],
           sliding_attention=config.sliding_window, full_attention=null)
