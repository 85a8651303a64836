# A router's logits. They decide which weights are read at all, so a format for all layers leaves them alone.
router(x, module, experts, bias=false): linear(x, "", experts, bias, sensitive=true)

# DeepSeek-V3's routing: sigmoid scores, a bias on the choice, and groups that rank by their best two.
sigmoid_routing(x, module, experts, top, renormalize, scale, groups=1, kept_groups=1): |
  route(sigmoid(router(x, "", experts)), top, renormalize=renormalize, scale=scale,
        bias=weight("e_score_correction_bias", experts, typical=0), groups=groups, kept_groups=kept_groups, group_top=2)

# The weighted sum of a gated MLP for each chosen expert. `routing` is what route() gives. With a `range`, the other
# experts are left out of the build and count as 0. `transposed` and `interleaved` describe stacked tensors.
gated_experts(x, module, routing, experts, inner, activation, join=gated, bias=false, transposed=false, interleaved=false, range=null): |
  chosen, weights = routing
  gate, up = expert_linear(x, chosen, "gate_up_proj", experts, inner, ["gate_proj", "up_proj"], false, bias, transposed,
                           [2, 1] if interleaved else null, range)
  mix(expert_linear(join(gate, up, activation), chosen, "down_proj", experts, width(x), ["down_proj"], true, bias,
                    transposed, null, range), weights)

# The same for experts without a gate.
plain_experts(x, module, routing, experts, inner, activation): |
  chosen, weights = routing
  up = expert_linear(x, chosen, "up_proj", experts, inner, ["up_proj"])
  mix(expert_linear(activation(up), chosen, "down_proj", experts, width(x), ["down_proj"], each=true), weights)

# The `scoring_func` of a config, other than softmax, which route() does.
scores_named(logits, name): |
  choose("scoring function", name, softmax=same, sigmoid=sigmoid, sqrtsoftplus=sqrt_softplus)(logits)

same(x): x

sqrt_softplus(x): sqrt(softplus(x))
