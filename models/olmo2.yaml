# OLMo 2: Llama with its norms after the branches, and a norm over all heads of q and of k.
extends: llama
architectures: Olmo2ForCausalLM
model_type: olmo2

defaults:
  rms_norm_eps: 1e-5

let:
  gguf_interleaves_rope: false

gguf:
  architecture: olmo2
  tensors:
    N.post_attention_layernorm: blk.N.post_attention_norm

layers:
  attention(x, module, layer): |
    q, k, v = project_qkv(x, heads, kv_heads, head_dim, qkv_bias)
    q, k = rms_norm(q, "q_norm", eps), rms_norm(k, "k_norm", eps)
    linear(attend_rotated(q, k, v, head_dim, angles_of(layer), window_of(layer)), "o_proj", width(x), out_bias)

  decoder(x, layer): |
    x = x + rms_norm(attention(x, "self_attn", layer), "post_attention_layernorm", eps)
    x + rms_norm(gated_mlp(x, "mlp", config.intermediate_size, activation), "post_feedforward_layernorm", eps)
