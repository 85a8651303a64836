# What lies in pages. The window leaves a page behind while tokens after position 64 are tentative.
checkpoint: .
context: 256
model: |
  x = embedding("embed", 128, 32) * 30
  q, k, v = [linear(x, name, 32) for name in ["q", "k", "v"]]
  windowed = attend(q, k, v, 16, 0.25, window=5)
  sharing = attend(windowed, k, v, 16, 0.25, window=5)
  means = pool(k, v, null, 3)
  best = best_entries(q, null, means, 3, 4)
  summarized = attend_latent(q, k, 1, 0.2, window=5, summaries=means, every=3, selected=best)
  blocks = attend(q, v, k, 16, 0.25, selected=best, every=3)
  concat([windowed, sharing, summarized, blocks])
