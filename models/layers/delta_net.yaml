# Each head of `x` over its length.
l2_normalize(x, heads, eps=1e-6): |
  head_dim = width(x) // heads
  normalize(x, eps / head_dim, heads) * head_dim ** -0.5

# Two ways to store a delta net's inputs. Each gives q, k and v together, and then z, b and a.
separate_projections(x, heads, key_heads, keys, values): |
  [linear(x, "in_proj_qkv", 2 * keys + values), linear(x, "in_proj_z", values), linear(x, "in_proj_b", heads),
   linear(x, "in_proj_a", heads)]

projections_by_key_head(x, heads, key_heads, keys, values): |
  runs = [size // key_heads for size in [keys, keys, values, values]]
  sizes = [2 * keys + values, values]
  is_split = has_tensor("in_proj_z.weight") # as in GGUF
  qkv, z = ([linear(x, "in_proj_qkv", sizes[0]), linear(x, "in_proj_z", values)] if is_split
            else split(linear(x, "in_proj_qkvz", 2 * (keys + values), interleaved=[4, runs]), sizes))
  b, a = split(linear(x, "in_proj_ba", 2 * heads, interleaved=[2, heads // key_heads]), [heads] * 2)
  qkv, z, b, a

# The Gated DeltaNet mixer, with a decay for each head. heads / key_heads heads share each head of q and k.
gated_delta_net(x, module, heads, key_heads, key_dim, value_dim, taps, activation, eps, projections=separate_projections, gate=silu): |
  keys, values = key_heads * key_dim, heads * value_dim
  qkv, z, b, a = projections(x, heads, key_heads, keys, values)
  beta, dt = sigmoid(b), softplus(a + weight("dt_bias", heads, typical=-3))
  q, k, v = split(activation(causal_conv(qkv, "conv1d", taps)), [keys, keys, values])
  q, k = l2_normalize(q, key_heads) * key_dim ** -0.5, l2_normalize(k, key_heads)
  y = delta_rule(q, k, v, -exp(weight("A_log", heads, typical=0)) * dt, beta, key_heads)
  linear(head_norm(y, "norm", eps, value_dim) * gate(z), "out_proj", width(x))
