# A Mamba2 mixer with one group, whose norm shares the all-reduce, and an MLP, whose bias and residual count once.
extends: ../frame.yaml
parallel: {tensor: 2}
layers:
  block(x): |
    x = x + mamba2(x, "mixer", 8, 64, 32, 1, 4, silu, [0, inf], eps, 1, false, false)
    x + plain_mlp(x, "mlp", 512, silu, bias=true)
