# What holds for the checkpoints of every family. Each spec starts from this file.

context_limit: null

layers:
  is_unset(value): (value or null) == null # false, zero or empty

# Buffers that some versions of transformers saved, and what training leaves beside the model.
ignore:
  - "*rotary_emb*.*inv_freq"
  - "*rotary_emb*.*_cached"
  - "*.position_ids"
  - "*.causal_mask"
  - "*._extra_state"
  - v_head.*

harmless: [
  # Where the checkpoint comes from, and what is to load it
  architectures, model_type, auto_map, custom_pipelines, _name_or_path, name_or_path, _commit_hash, _from_model_config,
  "*_version", "unsloth_*", transformers.js_config, is_llama_config, tokenizer_class, model_name,
  # Tokens that the tokenizer names too
  bos_token_id, pad_token_id, sep_token_id, unk_token_id, mask_token_id,
  # Training
  "*dropout*", "*_pdrop", "initializer_*", init_std, init_method, gradient_checkpointing, pretraining_tp,
  z_loss_coefficient, aux_loss_alpha, seq_aux, router_aux_loss_coef, router_jitter_noise,
  # Other heads and outputs
  id2label, label2id, num_labels, _num_labels, problem_type, finetuning_task, task_specific_params, is_decoder,
  output_attentions, output_hidden_states, output_router_logits, output_past, return_dict, num_logits_to_keep,
  # How the same results are computed
  dtype, torch_dtype, use_bfloat16, use_cache, "*attn_implementation*", "*experts_implementation*",
  _flash_attn_2_enabled, chunk_size_feed_forward, torchscript, tf_legacy_loss, tie_encoder_decoder, ep_size,
  # Mamba2 mixers: their first weights, and their kernels
  time_step_min, time_step_max, time_step_floor, time_step_rank, rescale_prenorm_residual, residual_in_fp32, chunk_size,
  mamba_chunk_size, use_mamba_kernels, use_mem_eff_path, mamba_ssm_cache_dtype,
  # The tensors tell these, since one that is missing or unused is an error
  attention_bias, mlp_bias,
  # Only `sliding_window` makes a window
  use_sliding_window, max_window_layers,

  # Quantization, in `quantization_config` or a file like it. How the codes were found:
  "*_config.dataset", "*_config.tokenizer", "*_config.batch_size", "*_config.pad_token_id", "*_config.model_seqlen",
  "*_config.damp_*", "*_config.true_sequential", "*_config.static_groups", "*_config.act_group_aware", "*_config.mse",
  "*_config.cache_block_outputs", "*_config.module_name_preceding_first_block", "*_config.meta", "*_config.pack_impl",
  "*_config.*.observer", "*_config.*.observer_kwargs", "*_config.model_name_or_path", "*_config.model_file_base_name",
  "*_config.version", "*_config.quantization_status", "*_config.global_compression_ratio",
  "*_config.producer",
  # Which kernels run them:
  "*_config.use_exllama", "*_config.disable_exllama", "*_config.exllama_config", "*_config.use_cuda_fp16",
  "*_config.max_input_length", "*_config.do_fuse", "*_config.fuse_max_seq_len", "*_config.modules_to_fuse",
  "*_config.dequantize", "*_config.run_compressed", "*_config.use_optimized_inference", "*_config.backend",
  # What the tensors tell, or another key:
  "*_config.block_name_to_quantize", "*_config.modules_in_block_to_quantize", "*_config.modules_to_convert",
  "*_config.modules_to_not_convert", "*_config.*.scale_dtype", "*_config.*.zp_dtype", "*_config.*.group_size",
  "*_config.format", "*_config.checkpoint_format", "*_config.method", "*_config.sym", "*_config.desc_act",
  "*_config.sparsity_config.*", "*_config.transform_config.*", "*_config.*.targets", "*_config.*.format",
  "*_config.dynamic.-:*", "*_config.config_groups", "*_config.weight_per_tensor",
  # The rounding of activations and of the cache, which `activations` and `kv_cache` choose:
  "*_config.*.input_activations*", "*_config.*.output_activations", "*_config.kv_cache_scheme",
  "*_config.*kv_cache_quant_algo", "*_config.act_per_tensor",
]

# Keys that transformers or vLLM apply to any model.
neutral:
  is_causal: value or refuse("config.json has 'is_causal' = false, but ingot's attention is always causal")
  is_encoder_decoder: not value or refuse("config.json has 'is_encoder_decoder' = true, but ingot runs only decoders")
  add_cross_attention: not value or refuse("config.json has 'add_cross_attention' = true, but ingot runs only decoders")
  sliding_window: is_unset(value) or config.use_sliding_window == false or value >= context
  attention_chunk_size: value >= context
  layer_types: value == ["full_attention"] * length(value)
  num_kv_shared_layers: value == 0
  per_layer_config: is_unset(value)
  pruned_heads: is_unset(value)
  transformers_weights: value in ["model.safetensors", "model.safetensors.index.json"]
  configuration_files: is_unset(value)

  rope_parameters.*: rope_settings() != config.rope_parameters or null # `rope_scaling` has replaced it
  rope_*.rope_theta: true # so has another spelling
  rope_*.type: true
  rope_*.finetuned: true
  rope_theta: value == rope_settings().rope_theta or null
  rope_interleaved: not value
  partial_rotary_factor: value == 1
  rope_*.partial_rotary_factor: value == 1
  rope_*.extrapolation_factor: value == 1
  rope_*.apply_yarn_scaling: value
  rope_*.llama_4_scaling_beta: value == 0
  rope_*.*_attention: false # a rope for each type of layer

  "*_config.adapter": is_unset(value) # GPTQModel's low-rank corrections
  "*_config.rotation": is_unset(value)
  "*_config.*.weights.dynamic": not value
