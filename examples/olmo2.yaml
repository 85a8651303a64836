# yaml-language-server: $schema=../docs/spec.schema.json
# OLMo 2, a family that ingot does not ship. docs/new-family.md explains each part.
extends: llama
checkpoint: hf:allenai/OLMo-2-0425-1B

layers:
  attention(x, module): |
    q = rms_norm(linear(x, "q_proj", heads * head_dim, qkv_bias), "q_norm", eps)
    k = rms_norm(linear(x, "k_proj", kv_heads * head_dim, qkv_bias), "k_norm", eps)
    v = linear(x, "v_proj", kv_heads * head_dim, qkv_bias)
    angles = rope_angles(head_dim)
    attended = attend(rotate(q, angles, head_dim), rotate(k, angles, head_dim), v, head_dim, head_dim ** -0.5)
    linear(attended, "o_proj", width(x), out_bias)

  decoder(x): |
    x = x + rms_norm(attention(x, "self_attn"), "post_attention_layernorm", eps)
    x + rms_norm(gated_mlp(x, "mlp", config.intermediate_size, activation), "post_feedforward_layernorm", eps)
