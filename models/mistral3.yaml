# The text model of Mistral Small 3.1 and 3.2: Mistral beside a vision tower.
extends: mistral
architectures: Mistral3ForConditionalGeneration
model_type: mistral3

config_section: text_config

defaults:
  tie_word_embeddings: null

spellings:
  model.: [language_model.model., model.language_model.]
  lm_head: language_model.lm_head

towers: [vision_tower.*, model.vision_tower.*, multi_modal_projector.*, model.multi_modal_projector.*]

harmless: [
  vision_config, vision_feature_layer, image_token_id, image_token_index, spatial_merge_size, projector_hidden_act,
  multimodal_projector_bias,
]

gguf:
  architecture: mistral3
  config:
    rope_scaling.mscale: 1 if gguf_rope_type == "yarn" else null # llama.cpp assumes it
    rope_scaling.mscale_all_dim: gguf.rope.scaling.yarn_log_multiplier if gguf_rope_type == "yarn" else null

let:
  tied: config.tie_word_embeddings ?? config.model_type == "mistral3" # the wrapper's default
