# Mistral: Llama with a sliding window, unless that is null.
extends: llama
architectures: MistralForCausalLM
model_type: mistral

defaults:
  max_position_embeddings: 131072
  num_key_value_heads: 8
  sliding_window: 4096

layers:
  window_of(layer): config.sliding_window

# A list of calls, or in later templates each call's name and then its arguments.
replies:
  - when: "[TOOL_CALLS]"
    reasoning: "[THINK]"
    content: "[/THINK]"
    call: "[TOOL_CALLS]"
    header: '((?<name>[\w.-]+)(\[CALL_ID\]\w+)?\[ARGS\])?'
