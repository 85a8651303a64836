# gpt-oss: attention with sinks and a window in every other layer, and experts with biases and a clamped SwiGLU.
extends: llama
architectures: GptOssForCausalLM
model_type: gpt_oss

defaults:
  attention_bias: true
  head_dim: 64
  max_position_embeddings: 131072
  num_experts_per_tok: 4
  num_key_value_heads: 8
  rms_norm_eps: 1e-5
  rope_parameters: {rope_type: yarn, factor: 32, truncate: false, original_max_position_embeddings: 4096}
  rope_theta: 150000
  sliding_window: 128
  swiglu_limit: 7

harmless: [hidden_act, "*.expert_feed_forward_length"] # GGUF has the width twice

# OpenAI's own names for the same settings.
neutral:
  experts_per_token: value == config.num_experts_per_tok or null
  initial_context_length: value == rope_context(rope_settings()) or null

let:
  experts: config.num_local_experts ?? config.num_experts ?? 128
  has_sinks: true
  gguf_interleaves_rope: false

gguf:
  architecture: gpt-oss
  config:
    layer_types: gguf_layer_types(2)
    num_local_experts: gguf.expert_count
    num_experts_per_tok: gguf.expert_used_count
    rope_scaling.truncate: false if gguf_rope_type == "yarn" else null # as trained; llama.cpp truncates
  tensors:
    N.post_attention_layernorm: blk.N.post_attention_norm
    N.self_attn.sinks: blk.N.attn_sinks.weight
    N.mlp.router: blk.N.ffn_gate_inp
    N.mlp.experts.down_proj_bias: blk.N.ffn_down_exps.bias
    N.mlp.experts.gate_up_proj_bias: |
      both = gguf_join(["blk.N.ffn_gate_exps.bias", "blk.N.ffn_up_exps.bias"], axis=1)
      gguf_swap(both, 2, config.intermediate_size, axis=1)

layers:
  window_of(layer): |
    usual = "full_attention" if layer % 2 else "sliding_attention"
    choose("layer type", usual if config.layer_types == null else config.layer_types[layer],
           sliding_attention=config.sliding_window, full_attention=null)

  # Whatever `hidden_act` says.
  sharp_silu(x): x * sigmoid(1.702 * x)

  clamped(gate, up, activation): |
    activation(min(gate, config.swiglu_limit)) * (clamp(up, -config.swiglu_limit, config.swiglu_limit) + 1)

  feed_forward(x, h, layer): |
    routing = route(router(h, "mlp.router", experts, bias=true), config.num_experts_per_tok, softmax=true,
                    renormalize=true)
    x + gated_experts(h, "mlp.experts", routing, experts, config.intermediate_size, sharp_silu, clamped, bias=true,
                      transposed=true, interleaved=true)
