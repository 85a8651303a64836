# For drawn models: ALiBi attention from one joint projection, with grouped queries and a window.
layers:
  alibi(x, module, heads, kv_heads, head_dim, window): |
    qkv = linear(x, "qkv", (heads + 2 * kv_heads) * head_dim, bias=true)
    q, k, v = split(qkv, [heads * head_dim, kv_heads * head_dim, kv_heads * head_dim])
    linear(attend(q, k, v, head_dim, head_dim ** -0.5, window, alibi_slopes(heads)), "out", width(x))
