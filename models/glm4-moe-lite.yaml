# GLM-4.7-Flash: DeepSeek-V3 in other sizes.
extends: deepseek-v3
architectures: Glm4MoeLiteForCausalLM
model_type: glm4_moe_lite

defaults:
  first_k_dense_replace: 1
  max_position_embeddings: 202752
  moe_intermediate_size: 1536
  n_group: 1
  n_routed_experts: 64
  num_experts_per_tok: 4
  q_lora_rank: 768
  qk_nope_head_dim: 192
  rms_norm_eps: 1e-5
  routed_scaling_factor: 1.8
  topk_group: 1
  v_head_dim: 256

layers:
  yarn_mscales(above, below): (above, below) if above and below else (1, 0) # as in families other than DeepSeek's

  has_dense_mlp(layer): |
    usual = "dense" if layer < config.first_k_dense_replace or layer % config.moe_layer_freq else "sparse"
    choose("MLP type", usual if config.mlp_layer_types == null else config.mlp_layer_types[layer],
           dense=true, sparse=false)
