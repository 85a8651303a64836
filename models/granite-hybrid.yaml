# Granite 4 hybrid: Bamba's layers with multipliers, attention that usually has no positions, and optionally routed
# experts beside the MLP.
extends: bamba
architectures: GraniteMoeHybridForCausalLM
model_type: granitemoehybrid

defaults:
  attention_multiplier: 1
  embedding_multiplier: 1
  logits_scaling: 1
  max_position_embeddings: 2048
  num_experts_per_tok: 2
  num_key_value_heads: null
  num_local_experts: 8
  residual_multiplier: 1
  rms_norm_eps: 1e-6
  shared_intermediate_size: 1024

spellings:
  experts.gate_up_proj: input_linear
  experts.down_proj: output_linear
  block_sparse_moe.router: block_sparse_moe.router.layer

neutral:
  normalization_function: value == "rmsnorm"
  "*partial_rotary_factor": value == 1 or not has_rope

let:
  has_rope: choose("position embedding", config.position_embedding_type ?? "nope", rope=true, nope=false)
  gguf_halves: |
    ["blk.N.ffn_gate_shexp", "blk.N.ffn_up_shexp"] if gguf.expert_count else ["blk.N.ffn_gate", "blk.N.ffn_up"]

gguf:
  architecture: [granitehybrid, granitemoe] # the second if all layers are attention
  when: gguf.expert_shared_feed_forward_length
  config:
    layer_types: |
      ["mamba" if gguf_layer_has(i, "ssm_in.weight") else "attention" for i in range(gguf.block_count)]
    position_embedding_type: '"rope" if gguf.rope.scaling.finetuned ?? true else "nope"'
    attention_multiplier: gguf.attention.scale or (gguf.embedding_length // gguf.attention.head_count) ** -0.5
    embedding_multiplier: gguf.embedding_scale or 1
    logits_scaling: gguf.logit_scale or 1
    residual_multiplier: gguf.residual_scale or 1
    num_local_experts: gguf.expert_count ?? 0
    num_experts_per_tok: gguf.expert_used_count
    shared_intermediate_size: gguf.expert_shared_feed_forward_length
  tensors:
    N.shared_mlp.input_linear: | # a matrix has one type
      gate, up = [gguf_type([name, "weight"]) for name in gguf_halves]
      gguf_join(gguf_halves) if gate == up else null
    N.shared_mlp.gate_proj: gguf_halves[0]
    N.shared_mlp.up_proj: gguf_halves[1]
    N.shared_mlp.output_linear: '"blk.N.ffn_down_shexp" if gguf.expert_count else "blk.N.ffn_down"'
    N.block_sparse_moe.router: blk.N.ffn_gate_inp
    N.block_sparse_moe.experts.E.gate_proj: gguf_part("blk.N.ffn_gate_exps", E)
    N.block_sparse_moe.experts.E.up_proj: gguf_part("blk.N.ffn_up_exps", E)
    N.block_sparse_moe.experts.E.down_proj: gguf_part("blk.N.ffn_down_exps", E)

layers:
  add_branch(x, h): x + h * config.residual_multiplier

  sparse_mlp(x, module, experts): |
    routing = route(router(x, "router", experts), config.num_experts_per_tok, softmax=true, renormalize=true)
    gated_experts(x, "experts", routing, experts, config.intermediate_size, activation)

  shared_mlp(x, module, inner): |
    h = (gated(linear(x, "gate_proj", inner), linear(x, "up_proj", inner), activation)
         if gguf != null and not has_tensor("input_linear.weight")
         else gate_halves(linear(x, "input_linear", 2 * inner), activation))
    linear(h, "output_linear", width(x))

  feed_forward(x): |
    h = rms_norm(x, "post_attention_layernorm", eps)
    x = add_branch(x, shared_mlp(h, "shared_mlp", config.shared_intermediate_size))
    add_branch(x, sparse_mlp(h, "block_sparse_moe", config.num_local_experts)) if config.num_local_experts else x

  attention(x): |
    h = rms_norm(x, "input_layernorm", eps)
    angles = rope_angles(head_dim) if has_rope else null
    feed_forward(add_branch(x, self_attention(h, "self_attn", heads, kv_heads, head_dim, angles, config.attention_bias,
                                              scale=config.attention_multiplier)))

context_limit: rope_context_limit() if has_rope else config.max_position_embeddings

schedule: |
  kinds = config.layer_types ?? config.layers_block_type ?? ["mamba"] * config.num_hidden_layers
  [choose("layer type", kind, linear_attention=mamba, mamba=mamba, full_attention=attention, attention=attention)
   for kind in kinds]

model: |
  x = embedding("model.embed_tokens", config.vocab_size, config.hidden_size, tied_to="lm_head" if tied else null)
  x = rms_norm(stack(schedule, "model.layers", x * config.embedding_multiplier), "model.norm", eps)
  linear(x, "lm_head", config.vocab_size, tied_to="model.embed_tokens" if tied else null) / config.logits_scaling
