# Heads too wide for one warp, with and without a window. The last layers attend to the first one's keys and values.
layers:
  both(x, k, v): |
    q = linear(normalize(x, 1e-5), "q", 1200)
    x + linear(attend(q, k, v, 300, 0.1) - attend(q, k, v, 300, 0.1, 40), "out", 44)

  owner(x): |
    k, v = linear(x, "k", 600), linear(x, "v", 600)
    both(x, k, v), k, v

  sharer(x, k, v): both(x, k, v), k, v

model: |
  x, k, v = stack([owner, sharer, sharer], "layers", embedding("embed", 256, 44))
  linear(normalize(x, 1e-5), "head", 256)
