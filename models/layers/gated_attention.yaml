# An RMS norm whose stored weight is its gain less one. With `head_dim`, each head by itself, with one weight for all.
zero_centered_norm(x, module, eps, head_dim=width(x)): |
  heads = width(x) // head_dim
  normalize(x, eps, heads) * (1 + tile(weight("weight", head_dim, typical=0), heads))

# Attention whose `q_proj` gives each head a query and then a gate on its result. `selected` and `every` are attend's.
gated_attention(x, module, heads, kv_heads, head_dim, angles, eps, bias=false, selected=null, every=1): |
  both = linear(x, "q_proj", 2 * heads * head_dim, bias, interleaved=[2, head_dim])
  q, gate = split(both, [heads * head_dim] * 2)
  k = linear(x, "k_proj", kv_heads * head_dim, bias)
  v = linear(x, "v_proj", kv_heads * head_dim, bias)
  q = rotate(zero_centered_norm(q, "q_norm", eps, head_dim), angles, head_dim)
  k = rotate(zero_centered_norm(k, "k_norm", eps, head_dim), angles, head_dim)
  h = attend(q, k, v, head_dim, head_dim ** -0.5, selected=selected, every=every)
  linear(h * sigmoid(gate), "o_proj", width(x), bias)
