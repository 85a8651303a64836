# Qwen3 with routed experts in place of the MLP, in all layers or some.
extends: qwen3
architectures: Qwen3MoeForCausalLM
model_type: qwen3_moe

defaults:
  decoder_sparse_step: 1
  head_dim: null
  moe_intermediate_size: 768
  norm_topk_prob: false
  num_experts_per_tok: 8
  num_key_value_heads: 4

let:
  experts: config.num_experts ?? config.num_local_experts ?? 128

gguf:
  architecture: qwen3moe
  config:
    mlp_only_layers: gguf_layers_with("ffn_up.weight")
    num_experts: gguf.expert_count
    num_experts_per_tok: gguf.expert_used_count
    moe_intermediate_size: gguf.expert_feed_forward_length
    norm_topk_prob: true

layers:
  window_of(layer): config.sliding_window if config.use_sliding_window else null

  sparse_mlp(x): |
    routing = route(router(x, "mlp.gate", experts), config.num_experts_per_tok, softmax=true,
                    renormalize=config.norm_topk_prob)
    gated_experts(x, "mlp.experts", routing, experts, config.moe_intermediate_size, activation)

  feed_forward(x, h, layer): |
    dense = layer in (config.mlp_only_layers ?? []) or experts == 0 or (layer + 1) % config.decoder_sparse_step
    x + (gated_mlp(h, "mlp", config.intermediate_size, activation) if dense else sparse_mlp(h))
