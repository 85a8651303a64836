# The Mamba2 mixer. heads / groups heads share each B and C; the gated norm has `norm_groups` groups of its own.
mamba2(x, module, heads, head_dim, state, groups, taps, activation, dt_limit, eps, norm_groups, bias, conv_bias): |
  inner = heads * head_dim
  convolved = inner + 2 * groups * state
  z, xbc, dt = split(linear(x, "in_proj", inner + convolved + heads, bias), [inner, convolved, heads])
  y = mamba2_scan(xbc, dt, state, groups, taps, activation, dt_limit, conv_bias)
  linear(rms_norm(y * silu(z), "norm", eps, norm_groups), "out_proj", width(x), bias)

# The mixer between its projection and its gate.
mamba2_scan(xbc, dt, state, groups, taps, activation, dt_limit, conv_bias): |
  heads, b_width = width(dt), groups * state
  u, b, c = split(activation(causal_conv(xbc, "conv1d", taps, conv_bias)), [width(xbc) - 2 * b_width, b_width, b_width])
  dt = clamp(softplus(dt + weight("dt_bias", heads, typical=-3)), dt_limit[0], dt_limit[1])
  ssm_scan(u, b, c, dt, -exp(weight("A_log", heads, typical=0)), weight("D", heads), groups)
