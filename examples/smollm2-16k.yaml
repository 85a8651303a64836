# yaml-language-server: $schema=../docs/spec.schema.json
# SmolLM2 stretched to twice the context that it was trained on, by slowing rope's long waves as Llama 3.1 does.
#
#     ingot build examples/smollm2-16k.yaml -o smol
#     ./smol "The capital of France is"

extends: llama
checkpoint: hf:HuggingFaceTB/SmolLM2-135M-Instruct
context: 16384

config:
  max_position_embeddings: 16384
  rope_scaling:
    rope_type: llama3
    factor: 2
    low_freq_factor: 1
    high_freq_factor: 4
    original_max_position_embeddings: 8192
