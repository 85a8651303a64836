gated(gate, up, activation): activation(gate) * up

# `join` is a function like `gated`.
gated_mlp(x, module, inner, activation, bias=false, join=gated): |
  gate = linear(x, "gate_proj", inner, bias)
  up = linear(x, "up_proj", inner, bias)
  linear(join(gate, up, activation), "down_proj", width(x), bias)

plain_mlp(x, module, inner, activation, bias=false): |
  linear(activation(linear(x, "up_proj", inner, bias)), "down_proj", width(x), bias)

# For a projection that gives the gates and then the values.
gate_halves(both, activation): |
  gate, up = split(both, [width(both) // 2] * 2)
  activation(gate) * up
