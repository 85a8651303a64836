# DeepSeek-V3: V2 with sigmoid scores and a bias on the choice of experts. Layers that predict further tokens are left out.
extends: deepseek-v2
architectures: DeepseekV3ForCausalLM
model_type: deepseek_v3

defaults:
  first_k_dense_replace: 3
  max_position_embeddings: 4096
  moe_intermediate_size: 2048
  n_group: 8
  n_routed_experts: 256
  n_shared_experts: 1
  norm_topk_prob: true
  num_experts_per_tok: 8
  rope_interleave: true
  routed_scaling_factor: 2.5
  topk_group: 4

neutral:
  scoring_func: value == "sigmoid"
  topk_method: value == "noaux_tc"
  "*.expert_gating_func": value in [0, 2] # GGUF's numbers for the default and the sigmoid

let:
  interleaved: config.rope_interleave
  mlp_bias: false
  gguf_usual_groups: (8, 4) if gguf.expert_count == 256 else (1, 1)

gguf:
  architecture: deepseek2
  when: gguf_any_layer_has("exp_probs_b.bias") # GLM-4.7-Flash too
  config:
    topk_method: null
  tensors:
    N.mlp.gate.e_score_correction_bias: blk.N.exp_probs_b.bias

layers:
  routing(x, module): |
    sigmoid_routing(x, "", experts, config.num_experts_per_tok, config.norm_topk_prob, config.routed_scaling_factor,
                    config.n_group ?? 1, config.topk_group ?? 1)

schedule: |
  further = range(max(config.num_nextn_predict_layers ?? config.num_mtp_layers ?? 1, 1))
  ignoring([["model.layers", config.num_hidden_layers + i] for i in further], decoder * config.num_hidden_layers)
