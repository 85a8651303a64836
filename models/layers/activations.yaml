relu(x): max(x, 0)

relu2(x): relu(x) * relu(x)

gelu(x): x * (0.5 + 0.5 * erf(x * sqrt(0.5)))

# The tanh approximation, written with (1 + tanh(u)) / 2 = sigmoid(2u).
gelu_tanh(x): x * sigmoid(2 * sqrt(2 / pi) * (x + 0.044715 * x * x * x))

clamp(x, low, high): min(max(x, low), high)

# Keeps x within ±cap, unless that is null.
soft_capped(x, cap): x if cap == null else cap * tanh(x * (1 / cap))

# The function that a config's `hidden_act` names.
activation_named(name): |
  choose("activation", name, silu=silu, swish=silu, relu=relu, relu2=relu2, gelu=gelu,
         gelu_new=gelu_tanh, gelu_pytorch_tanh=gelu_tanh)
