# The text model of Gemma 4 Unified, whose checkpoints embed images and sound directly.
extends: gemma4
architectures: [Gemma4UnifiedForConditionalGeneration, Gemma4UnifiedForCausalLM]
model_type: [gemma4_unified, gemma4_unified_text]

defaults:
  hidden_size_per_layer_input: 0
  max_position_embeddings: 262144
  sliding_window: 1024

towers: model.vision_embedder.*
