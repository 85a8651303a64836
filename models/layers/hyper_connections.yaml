# Hyper-connections: the residual is several streams side by side. Each starts as the embedding.
spread(x, streams): mix(x, [1] * streams, parts=1)

stream_mean(x, streams): mix(x, [1 / streams] * streams)

# What a branch reads of the streams, how much of its result each stream gets, and how they mix meanwhile.
hyper_connection(x, module, streams, rounds, eps, norm_eps): |
  sizes = [streams, streams, streams * streams]
  logits = split(linear(normalize(x, norm_eps), "fn", streams * (2 + streams), sensitive=true), sizes)
  bases, scales = split(weight("base", streams * (2 + streams), typical=0), sizes), split(weight("scale", 3), [1] * 3)
  before, after, among = [logits[i] * scales[i] + bases[i] for i in range(3)]
  mix(x, sigmoid(before) + eps), 2 * sigmoid(after), balance(among, rounds, eps)

# The streams after a branch whose result is `h`.
add_to_streams(x, h, after, among): mix(h, after, parts=1) + mix(x, among, parts=width(after))
