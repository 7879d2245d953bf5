# The shape of Qwen3-30B-A3B, a mixture of experts, for 8 nodes of 8 GPUs.
# The sizes are that model's; the recipe is a starting point that has not been trained to its end.
# Check the memory before you queue it (docs/experts.md):
#   anygrid plan input/qwen3-30b-a3b.yaml --ranks 64 --device cuda
checkpoints:
  checkpoints_path: runs/qwen3-30b-a3b
  checkpoint_interval: 500
  keep_last: 3
  keep_every: 10_000

parallelism:
  tp: 1
  pp: 4
  expert_parallel_size: 8    # a node's GPUs have 16 of each layer's experts apiece

model:
  dtype: bfloat16
  init_method:
    std: 0.02
  model_config:
    model_type: qwen3_moe
    hidden_size: 2048
    intermediate_size: 6144  # unused, since every layer has experts
    num_hidden_layers: 48
    num_attention_heads: 32
    num_key_value_heads: 4
    head_dim: 128
    vocab_size: 151936
    num_experts: 128
    num_experts_per_tok: 8
    moe_intermediate_size: 768
    norm_topk_prob: true
    router_aux_loss_coef: 0.001
    rms_norm_eps: 1e-6
    rope_theta: 1_000_000
    max_position_embeddings: 40960
    bos_token_id: 151643
    eos_token_id: 151643
    _use_doc_masking: true   # no attention from one document into the next

tokenizer:
  tokenizer_name_or_path: tokenizer   # a folder with Qwen3's tokenizer.json

data:
  dataset:                   # a blend: each folder supplies its share of the samples
    dataset_folder: [tokens/web, tokens/code, tokens/math]
    dataset_weights: [0.8, 0.15, 0.05]

tokens:
  sequence_length: 4096
  micro_batch_size: 2        # an expert then has about 500 rows in each product
  global_batch_size: 1024    # about 4 million tokens a step
  train_steps: 50_000

optimizer:
  zero_stage: 1
  clip_grad: 1.0
  weight_decay: 0.1
  weight_decay_exclude_named_params: [".*norm.*", ".*token_embedding.*"]
  learning_rate_scheduler:
    learning_rate: 3e-4
    lr_warmup_steps: 2000
    lr_decay_style: cosine
    min_decay_lr: 3e-5
