# Mixtral: Mistral with routed experts in place of each MLP.
extends: mistral
architectures: MixtralForCausalLM
model_type: mixtral

defaults:
  num_experts_per_tok: 2
  rms_norm_eps: 1e-5
  rope_theta: 1000000
  sliding_window: null

spellings:
  .mlp.: .block_sparse_moe.
  .gate_proj: .w1
  .down_proj: .w2
  .up_proj: .w3

let:
  experts: config.num_local_experts ?? config.num_experts ?? 8

gguf:
  architecture: llama
  when: gguf.expert_count
  config:
    num_local_experts: gguf.expert_count
    num_experts_per_tok: gguf.expert_used_count

layers:
  window_of(layer): config.sliding_window

  feed_forward(x, h, layer): |
    routing = route(router(h, "mlp.gate", experts), config.num_experts_per_tok, softmax=true, renormalize=true)
    x + gated_experts(h, "mlp.experts", routing, experts, config.intermediate_size, activation)
