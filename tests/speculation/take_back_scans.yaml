# Slots that keep a recurrence's state. No head fills its strips of columns.
checkpoint: .
context: 256
model: |
  x = embedding("embed", 400, 32)
  u, b, c, dt = split(linear(x, "mamba", 160 + 32 + 32 + 4), [160, 32, 32, 4])
  scan = ssm_scan(u, b, c, softplus(dt - 2), -exp(weight("A_log", 4, typical=0)), weight("D", 4), 2)
  q, k, v, beta = split(linear(x, "delta", 32 + 32 + 160 + 4), [32, 32, 160, 4])
  keys = normalize(k, 1e-6, 2) * 0.25
  shared_keys = delta_rule(q, keys, v, -softplus(dt - 2), sigmoid(beta), 2)
  channel_decay = delta_rule(q, keys, linear(x, "v", 80), -softplus(x - 2), sigmoid(linear(x, "beta", 2)))
  concat([scan, shared_keys, channel_decay])
