# yaml-language-server: $schema=../docs/spec.schema.json
extends: bamba
checkpoint: tales

layers:
  local_attention(x): | # Bamba's attention layer, but a token sees only the last 64
    h = rms_norm(x, "input_layernorm", eps)
    h = self_attention(h, "self_attn", heads, kv_heads, head_dim, rope_angles(head_dim // 2), window=64)
    feed_forward(x + h)

schedule: (mamba * 2, local_attention) * 2, mamba

quant:
  format: int8-g32
  head: int8-g32

lora:
  targets: all-linear
  adapters:
    bible: bible
