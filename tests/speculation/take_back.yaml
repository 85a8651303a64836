# Every kind of state. Each branch is a part of the logits, so a failure's columns name it.
checkpoint: .
context: 256
layers:
  convolutions(x): |
    in_epilogue = causal_conv(linear(x, "projected", 40), "in_epilogue", 4)
    alone = causal_conv(x, "alone", 2)
    dilated = causal_conv(x, "dilated", 4, dilation=6)
    concat([in_epilogue, alone, dilated, ngram_embedding("ngrams", 32, 3, 2, 5, "multipliers", "sizes", "offsets")])

  pools(x): |
    overlapping = pool(linear(x, "values", 40), linear(x, "scores", 40), weight("bias", 40, rows=3), 3, true)
    concat([overlapping, pool(x, null, null, 20)])

  # No head fills its strips of columns.
  recurrences(x): |
    u, b, c, dt = split(linear(x, "mamba", 160 + 32 + 32 + 4), [160, 32, 32, 4])
    scan = ssm_scan(u, b, c, softplus(dt - 2), -exp(weight("A_log", 4, typical=0)), weight("D", 4), 2)
    q, k, v, beta = split(linear(x, "delta", 32 + 32 + 160 + 4), [32, 32, 160, 4])
    keys = normalize(k, 1e-6, 2) * 0.25
    shared_keys = delta_rule(q, keys, v, -softplus(dt - 2), sigmoid(beta), 2)
    channel_decay = delta_rule(q, keys, linear(x, "delta_v", 80), -softplus(x - 2), sigmoid(linear(x, "beta", 2)))
    concat([scan, shared_keys, channel_decay])

  # The window leaves a page behind while tokens after position 64 are tentative.
  pages(x): |
    q, k, v = [linear(x, name, 32) for name in ["q", "k", "v"]]
    windowed = attend(q, k, v, 16, 0.25, window=5)
    sharing = attend(windowed, k, v, 16, 0.25, window=5)
    means = pool(k, v, null, 3)
    best = best_entries(q, null, means, 3, 4)
    summarized = attend_latent(q, k, 1, 0.2, window=5, summaries=means, every=3, selected=best)
    concat([windowed, sharing, summarized, attend(q, v, k, 16, 0.25, selected=best, every=3)])

model: |
  x = embedding("embed", 136 + 52 + 400 + 128, 32)
  concat([convolutions(x), pools(x), recurrences(x), pages(normalize(x, 1e-6))])
