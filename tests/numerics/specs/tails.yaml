# Row programs on a GPU. `wide` has so many panels that a task has four, while a group has three. `deep` splits K, and
# has one tail for a whole block and one for warps. `deep` and `right` share a launch, each with splits and a tail.
model: |
  x = embedding("embed", 256, 44)
  x = tanh(normalize(linear(x, "wide", 177 * 96), 1e-5, 177, true))
  a, b = split(x, [1100, 177 * 96 - 1100])
  c, d = split(linear(a, "deep", 600 + 48), [600, 48])
  angles = position * [0.5, 0.1]
  c = normalize(c, 1e-5) + 1
  d = rope(normalize(d, 1e-5, 2), cos(angles), sin(angles), 12, true)
  left = balance(linear(concat([c, d, c * c]), "left", 16), 3, 1e-6)
  right = normalize(linear(b, "right", 40), 1e-5, 2)
  linear(concat([left, right]), "head", 256)
