# LFM2 with routed experts in place of the MLP, after the first few layers.
extends: lfm2
architectures: Lfm2MoeForCausalLM
model_type: lfm2_moe

defaults:
  intermediate_size: 7168
  moe_intermediate_size: 1792
  norm_topk_prob: true
  num_dense_layers: 2
  num_experts: 32
  num_experts_per_tok: 4
  routed_scaling_factor: 1
  use_expert_bias: true

spellings:
  .gate_proj: .w1
  .down_proj: .w2
  .up_proj: .w3

let:
  experts: config.num_experts
  mlp_width: config.intermediate_size

neutral:
  "*.expert_gating_func": value == 2 # GGUF's number for the sigmoid

gguf:
  architecture: lfm2moe
  config:
    num_dense_layers: gguf.leading_dense_block_count ?? 0
    num_experts: gguf.expert_count
    num_experts_per_tok: gguf.expert_used_count
    moe_intermediate_size: gguf.expert_feed_forward_length
    use_expert_bias: gguf_any_layer_has("exp_probs_b.bias")
  tensors:
    N.feed_forward.gate: blk.N.ffn_gate_inp
    N.feed_forward.expert_bias: blk.N.exp_probs_b.bias
    N.feed_forward.experts.E.gate_proj: gguf_part("blk.N.ffn_gate_exps", E)
    N.feed_forward.experts.E.up_proj: gguf_part("blk.N.ffn_up_exps", E)
    N.feed_forward.experts.E.down_proj: gguf_part("blk.N.ffn_down_exps", E)

layers:
  sparse_mlp(x, module): |
    routing = route(sigmoid(router(x, "gate", experts)), config.num_experts_per_tok, renormalize=config.norm_topk_prob,
                    scale=config.routed_scaling_factor,
                    bias=weight("expert_bias", experts, typical=0) if config.use_expert_bias else null)
    gated_experts(x, "experts", routing, experts, config.moe_intermediate_size, silu)

  feed_forward(x, layer): |
    x + (mlp if layer < config.num_dense_layers else sparse_mlp)(rms_norm(x, "ffn_norm", eps), "feed_forward")
