# Loops that are prologues, epilogues and tails of a GEMV, and kernels of their own in a batch. A product rounds its
# input to 16 bits, which would hide a difference in the last bit, so `magnify` comes between.
checkpoint: .
layers:
  magnify(x): sin(x * 10000)
model: |
  recent = linear(embedding("embed", 1112, 64), "recent", 40) * 1.7 + 0.1
  e = magnify(causal_conv(recent, "conv", 4) * 1.3 + 0.1)
  x = linear(e, "wide", 1400)
  h = magnify(normalize(x, 0) * weight("gain", 1400) + 0.1)
  plain = linear(h, "plain", 32) + linear(h, "unquantized", 32, sensitive=true)
  centered = linear(magnify(normalize(x, 1e-9, 2, true)), "centered", 32)
  heads = normalize(linear(e, "heads", 192), 1e-9, 2)
  whole = normalize(linear(e, "whole", 800), 1e-9, 1, true)
  balanced = balance(magnify(linear(e, "matrix", 16)), 3, 1e-6)
  routing = route(magnify(linear(e, "gate", 40)), 3, softmax=true, renormalize=true)
  routed = gated_experts(e, "experts", routing, 40, 32, silu)
  concat([plain, centered, heads, whole, balanced, routed])
