# Granite 3 with routed experts in place of each MLP.
extends: granite
architectures: GraniteMoeForCausalLM
model_type: granitemoe

defaults:
  num_experts_per_tok: 2
  num_local_experts: 8

spellings:
  experts.gate_up_proj: input_linear
  experts.down_proj: output_linear
  block_sparse_moe.router: block_sparse_moe.router.layer

gguf:
  architecture: granitemoe
  config:
    num_local_experts: gguf.expert_count
    num_experts_per_tok: gguf.expert_used_count
  tensors:
    N.block_sparse_moe.router: blk.N.ffn_gate_inp
    N.block_sparse_moe.experts.E.gate_proj: gguf_part("blk.N.ffn_gate_exps", E)
    N.block_sparse_moe.experts.E.up_proj: gguf_part("blk.N.ffn_up_exps", E)
    N.block_sparse_moe.experts.E.down_proj: gguf_part("blk.N.ffn_down_exps", E)

layers:
  mlp(x, module="block_sparse_moe"): |
    experts = config.num_local_experts
    routing = route(router(x, "router", experts), config.num_experts_per_tok, softmax=true, renormalize=true)
    gated_experts(x, "experts", routing, experts, config.intermediate_size, activation)
