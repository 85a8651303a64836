# Slots that keep tokens' inputs. Each branch is a part of the logits, so a failure's columns name it.
checkpoint: .
context: 256
model: |
  x = embedding("embed", 188, 32)
  in_epilogue = causal_conv(linear(x, "projected", 40), "in_epilogue", 4)
  alone = causal_conv(x, "alone", 2)
  dilated = causal_conv(x, "dilated", 4, dilation=6)
  ngrams = ngram_embedding("ngrams", 32, 3, 2, 5, "multipliers", "sizes", "offsets")
  overlapping = pool(linear(x, "values", 40), linear(x, "scores", 40), weight("bias", 40, rows=3), 3, true)
  plain = pool(x, null, null, 20)
  concat([in_epilogue, alone, dilated, ngrams, overlapping, plain])
