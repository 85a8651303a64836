# Every pointwise operation on values and on weights alone, and values of width 1.
extends: frame.yaml

layers:
  curves(a, b): tanh(a) - erf(b) + sin(3 * a) * cos(2 * b) + log(0.1 + a * a) / sqrt(1 + b * b)

  ramps(a, b): min(a, b) + max(-b, 0.5) - softplus(3 * a) * sigmoid(b) + silu(a) + exp(-b * b)

  # Arguments far beyond the range of float32's exponential.
  extremes(a, b): sigmoid(99 * a * a) + (silu(150 * a) + softplus(150 * b)) / 150 + exp(-99 * b * b)

  identities(a): min(max((a + 0) * 1 / 1 - 0, -inf), inf) + (0 - a) / 4 + 1 / (2 + a * a) + min(0, a)

  widths_of_one(x, module): |
    gate = sigmoid(linear(x, "gate", 1, true))
    sign = normalize(linear(x, "sign", 1), 0.5)
    back(gate * linear(x, "in", 19) + sign, "o") + back(gate * cos(position), "one") + x * weight("scalar", 1)

  block(x): |
    h = norm(x, "norm")
    a, b, u, v = linear(h, "a", 23), linear(h, "b", 23), weight("u", 23), weight("v", 23, -0.5)
    y = curves(a, b) + ramps(a, b) + extremes(a, b) + identities(a) + curves(u, v) * ramps(u, v)
    x + back(y, "o") + widths_of_one(h, "ones") * 2 + sin(position / 7) + floor(position / 4 - 2.125) / 9
