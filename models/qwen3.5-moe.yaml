# Qwen3.5 with routed experts in place of each MLP, beside a shared expert that has a gate of its own.
extends: qwen3.5
architectures: [Qwen3_5MoeForConditionalGeneration, Qwen3_5MoeForCausalLM]
model_type: [qwen3_5_moe, qwen3_5_moe_text]

defaults:
  moe_intermediate_size: 512
  num_experts: 256
  num_experts_per_tok: 8
  num_key_value_heads: 2
  shared_expert_intermediate_size: 512

harmless: [intermediate_size, norm_topk_prob]

let:
  renormalizes: true

gguf:
  architecture: qwen35moe
  config:
    num_experts: gguf.expert_count
    num_experts_per_tok: gguf.expert_used_count
    moe_intermediate_size: gguf.expert_feed_forward_length
    shared_expert_intermediate_size: gguf.expert_shared_feed_forward_length
  tensors:
    N.mlp.shared_expert_gate: blk.N.ffn_gate_inp_shexp
    N.mlp.shared_expert.gate_proj: blk.N.ffn_gate_shexp
    N.mlp.shared_expert.up_proj: blk.N.ffn_up_shexp
    N.mlp.shared_expert.down_proj: blk.N.ffn_down_shexp

layers:
  add_experts(x, h, module): |
    routing = route(router(h, "gate", config.num_experts), config.num_experts_per_tok, softmax=true,
                    renormalize=renormalizes)
    gate = sigmoid(linear(h, "shared_expert_gate", 1, sensitive=true))
    x = x + gate * gated_mlp(h, "shared_expert", config.shared_expert_intermediate_size, activation)
    x + gated_experts(h, "experts", routing, config.num_experts, config.moe_intermediate_size, activation)

  add_mlp(x, h, layer): add_experts(x, h, "mlp")
