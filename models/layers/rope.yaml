# Version 4 of transformers wrote `rope_theta` and `rope_scaling`; version 5 writes `rope_parameters`.
rope_settings(): config.rope_scaling or config.rope_parameters

rope_type(settings=rope_settings()): settings.rope_type ?? settings.type ?? "default"

# What is no part of the scaling: version 4 has it at the top level, and version 5 among its settings. To replace those,
# in a spec or with a `rope_scaling` beside them, does not lose it. A spec's own value at the top level comes first.
rope_setting(key): |
  older = (stored_config.rope_scaling[key] ?? stored_config[key]) if stored_config.rope_scaling != null else null
  (config[key] if spec_config[key] != null
   else rope_settings()[key] ?? older ?? stored_config.rope_parameters[key] ?? config[key])

rope_theta(): rope_setting("rope_theta")

rope_setting_of(settings, key): settings[key] ?? config[key]

rope_theta_of(settings): rope_theta() if settings == rope_settings() else rope_setting_of(settings, "rope_theta")

# The context that the model was trained on before its rope was stretched.
rope_context(settings): |
  inner = settings.original_max_position_embeddings
  config.original_max_position_embeddings ?? inner ?? config.max_position_embeddings

# The longest context: the stated one, or the original one times the factor if that is more. Llama 3's factor is not the
# ratio of two contexts, so it counts only where the stated one is still the original.
rope_context_limit(settings=rope_settings(), stated=config.max_position_embeddings): |
  kind = rope_type(settings)
  stays = (stated ?? 0) < 1 or kind == "default" or (kind == "llama3" and stated > rope_context(settings))
  stated if stays else max(stated, min(rope_context(settings) * (settings.factor ?? 1), 2 ** 24) // 1)

# The angles by which rope turns the first `dims` dimensions of a head. Other settings than the model's, such as those
# of one type of layer, have a gain of their own, which then comes with the angles.
rope_angles(dims, settings=rope_settings(), theta=rope_theta_of(settings)): |
  angles = position * rope_frequencies(dims, settings, theta)
  angles if settings == rope_settings() else (angles, rope_gain(settings))

rope_frequencies(dims, settings, theta): |
  scaling = choose("rope type", rope_type(settings), default=plain_scaling, linear=linear_scaling,
                   llama3=llama3_scaling, yarn=yarn_scaling, longrope=longrope_scaling,
                   proportional=proportional_scaling, listed=listed_scaling)
  [theta ** (-2 * i / dims) * scaling(i, dims, settings, theta) for i in range(dims // 2)]

rope_gain(settings): |
  kind = rope_type(settings)
  yarn_gain(settings) if kind == "yarn" else longrope_gain(settings) if kind == "longrope" else 1

# Applies rope to each head of `x`, unless `angles` is null.
rotate(x, angles, head_dim, interleaved=false, last=false, gain=rope_gain(rope_settings())): |
  angles, gain = angles if is_list(angles) else (angles, gain)
  x if angles == null else rope(x, cos(angles) * gain, sin(angles) * gain, head_dim, interleaved, last)

# Each of these gives the factor on the frequency of pair `i`.

plain_scaling(i, dims, settings, theta): 1

linear_scaling(i, dims, settings, theta): 1 / settings.factor

# A divisor for each pair, which is how GGUF stores the types that it does not name.
listed_scaling(i, dims, settings, theta): |
  (1 / settings.divisors[i] if length(settings.divisors) == dims // 2
   else refuse(["rope has ", length(settings.divisors), " divisors, but needs ", dims // 2]))

# Stops all but the first pairs, whose frequencies stay those of the whole head.
proportional_scaling(i, dims, settings, theta): |
  share = rope_setting_of(settings, "partial_rotary_factor") ?? 1
  1 / (settings.factor ?? 1) if i < share * dims // 2 else 0

# Slows the waves that turn few times over the original context, keeps the quick ones, and blends those between.
llama3_scaling(i, dims, settings, theta): |
  turns = rope_context(settings) * theta ** (-2 * i / dims) / (2 * pi)
  kept = clamp((turns - settings.low_freq_factor) / (settings.high_freq_factor - settings.low_freq_factor), 0, 1)
  kept + (1 - kept) / settings.factor

# The same, but the blend is linear in `i`.
yarn_scaling(i, dims, settings, theta): |
  low = yarn_pair(settings.beta_fast or 32, dims, settings, theta)
  high = yarn_pair(settings.beta_slow or 1, dims, settings, theta)
  low, high = (low // 1, -(-high // 1)) if settings.truncate ?? true else (low, high)
  low, high = max(low, 0), min(high, dims - 1)
  slowed = clamp((i - low) / (high - low or 0.001), 0, 1)
  1 - slowed + slowed / yarn_factor(settings)

# The pair that turns so many times over the original context.
yarn_pair(turns, dims, settings, theta): dims * log(rope_context(settings) / (2 * pi * turns)) / (2 * log(theta))

yarn_factor(settings): settings.factor ?? config.max_position_embeddings / rope_context(settings)

# YaRN also lengthens q and k. `attn_factor` is from its authors' code, which vLLM follows.
yarn_gain(settings): |
  growth = 0.1 * log(max(yarn_factor(settings), 1))
  above, below = yarn_mscales(settings.mscale, settings.mscale_all_dim)
  settings.attention_factor ?? (settings.attn_factor ?? 1) * (1 + growth * above) / (1 + growth * below)

yarn_mscales(above, below): (above, below) if above and below else (1, 0)

# LongRoPE has a factor for each pair, and other ones for a context beyond the original. A build has only one set,
# since cached keys would not survive a change.
longrope_scaling(i, dims, settings, theta): |
  factors = longrope_choice(settings, settings.short_factor, settings.long_factor)
  (1 / factors[i] if length(factors) == dims // 2
   else refuse(["longrope has ", length(factors), " factors, but needs ", dims // 2]))

longrope_choice(settings, short, long): |
  original = rope_context(settings)
  (short if context_within(original)
   else note(["the context is longer than the original ", original, " tokens, so rope takes its long factors at every ",
              "position; short texts get other logits than with a context of ", original], long))

longrope_gain(settings): |
  usual = sqrt(1 + log(max(yarn_factor(settings), 1)) / log(rope_context(settings)))
  settings.attention_factor ?? longrope_choice(settings, settings.short_mscale, settings.long_mscale) ?? usual
