# Qwen3-Next: Qwen3.5's layers with no vision tower, and with each delta net's inputs stored key head by key head.
extends: qwen3.5-moe
architectures: Qwen3NextForCausalLM
model_type: qwen3_next

defaults:
  decoder_sparse_step: 1
  intermediate_size: 5632
  norm_topk_prob: true
  num_experts: 512
  num_experts_per_tok: 10

let:
  renormalizes: config.norm_topk_prob
  text_model: '"model"'
  delta_projections: projections_by_key_head

gguf:
  architecture: qwen3next
  config:
    mlp_only_layers: gguf_layers_with("ffn_up.weight")
  tensors:
    N.linear_attn.in_proj_qkvz: blk.N.ssm_in # in older files
    N.linear_attn.in_proj_ba: blk.N.ssm_ba

layers:
  gguf_value_heads(tensor, run=1, first=0, axis=0): tensor

  add_mlp(x, h, layer): |
    dense = layer in (config.mlp_only_layers ?? []) or config.num_experts == 0 or (layer + 1) % config.decoder_sparse_step
    x + gated_mlp(h, "mlp", config.intermediate_size, activation) if dense else add_experts(x, h, "mlp")
