# Heads that fill sm_90a's tiles of attention, and heads that are padded to them. No group of queries divides a tile.
layers:
  soft_cap(score): 4 * tanh(score / 4)

  projections(x, module, heads, kv_heads, head_dim): |
    split(linear(x, "qkv", (heads + 2 * kv_heads) * head_dim), [heads * head_dim, kv_heads * head_dim, kv_heads * head_dim])

model: |
  x = embedding("embed", 256, 44)
  q, k, v = projections(x, "whole", 3, 1, 128)
  whole = attend(q, k, v, 128, 0.2, sinks=[4, 0, 6])
  q, k, v = projections(x, "padded", 6, 2, 80)
  padded = attend(q, k, v, 80, 0.3, 150, slopes=[0.02, 0.01, 0, -0.02, 0.03, 0], score=soft_cap)
  q, k, v = projections(x, "wide", 1, 1, 184)
  wide = attend(q, k, v, 184, 0.2, 1030)
  y = linear(whole, "a", 44) + linear(padded, "b", 44) + linear(wide, "c", 44)
  linear(causal_conv(y, "conv", 2), "head", 256)
