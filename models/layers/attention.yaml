project_qkv(x, heads, kv_heads, head_dim, bias=false): |
  (linear(x, "q_proj", heads * head_dim, bias), linear(x, "k_proj", kv_heads * head_dim, bias),
   linear(x, "v_proj", kv_heads * head_dim, bias))

attend_rotated(q, k, v, head_dim, angles, window=null): |
  attend(rotate(q, angles, head_dim), rotate(k, angles, head_dim), v, head_dim, head_dim ** -0.5, window)

# Causal attention in which heads / kv_heads query heads share each head of keys and values. `angles` is null for
# attention without positions. With `norm_eps`, each head of q and k is normalized before rope. With `sinks`,
# each head has one more score, which takes its share of the softmax and has no value.
self_attention(x, module, heads, kv_heads, head_dim, angles, bias=false, out_bias=bias, scale=null, window=null, norm_eps=null, sinks=false): |
  q, k, v = project_qkv(x, heads, kv_heads, head_dim, bias)
  q = rotate(q if norm_eps == null else head_norm(q, "q_norm", norm_eps, head_dim), angles, head_dim)
  k = rotate(k if norm_eps == null else head_norm(k, "k_norm", norm_eps, head_dim), angles, head_dim)
  h = attend(q, k, v, head_dim, scale ?? head_dim ** -0.5, window, sinks=weight("sinks", heads) if sinks else null)
  linear(h, "o_proj", width(x), out_bias)

# Attention that caches one latent a token, and one rope key that all heads share. `kv_b_proj` would make each head's
# key and value of the latent; it goes on the queries and the results instead. `q_rank` may be null.
latent_attention(x, module, heads, q_rank, latent, nope_dim, rope_dim, value_dim, scale, eps, interleaved, bias=false): |
  angles = rope_angles(rope_dim)
  head_dim, head_rows = nope_dim + rope_dim, nope_dim + value_dim
  kv, k_rope = split(linear(x, "kv_a_proj_with_mqa", latent + rope_dim, bias), [latent, rope_dim])
  h = x if q_rank == null else rms_norm(linear(x, "q_a_proj", q_rank, bias), "q_a_layernorm", eps)
  q = linear(h, "q_proj" if q_rank == null else "q_b_proj", heads * head_dim)
  entries = concat([rms_norm(kv, "kv_a_layernorm", eps), k_rope])
  entries = rotate(entries, angles, latent + rope_dim, interleaved, last=true)
  q = rotate(q, angles, head_dim, interleaved, last=true)
  is_split = has_tensor("k_b_proj.weight") # as in GGUF, with the keys' part transposed
  absorbed = (head_linear(q, "k_b_proj", heads, latent, nope_dim) if is_split
              else head_linear(q, "kv_b_proj", heads, head_rows, latent, rows=nope_dim, backwards=true))
  h = attend_latent(absorbed, entries, heads, scale, tails=q)
  values, rows = ("v_b_proj", value_dim) if is_split else ("kv_b_proj", head_rows)
  linear(head_linear(h, values, heads, rows, first=rows - value_dim), "o_proj", width(x), bias)

# ALiBi's slopes: a geometric series for the largest power of two of heads, and every other term of the next finer one
# for the rest.
alibi_slopes(heads): |
  whole = 2 ** (length([n for n in range(24) if 2 ** n <= heads]) - 1)
  [2 ** (-8 * (i + 1 if i < whole else i - whole + 0.5) / whole) for i in range(heads)]
