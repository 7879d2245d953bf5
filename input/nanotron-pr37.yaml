# The job of nanotron's pull request 37: saved at TP=4 and resumed at TP=2, with DP=2 and no ZeRO,
# its replicas would often load different optimizer states. From the project's folder:
#   hf download openai-community/gpt2 tokenizer.json tokenizer_config.json
#   mpirun -n 8 anygrid train input/nanotron-pr37.yaml --stop-at 10
#   mpirun -n 4 anygrid train input/nanotron-pr37.yaml --tp 2
checkpoints:
  checkpoints_path: runs/nanotron-pr37
  checkpoint_interval: 10

parallelism:
  tp: 4
  dp: 2                     # with micro_batch_size, this makes 20 samples a step on any grid
  pp: 1
  tp_mode: REDUCE_SCATTER

model:
  dtype: bfloat16           # on a GPU; the CPU computes in float32
  init_method:
    std: 0.025
  model_config:
    hidden_size: 16
    intermediate_size: 64
    num_hidden_layers: 2
    num_attention_heads: 4
    num_key_value_heads: 4
    vocab_size: 50272       # GPT-2's 50,257 tokens, rounded up
    tie_word_embeddings: true
    rms_norm_eps: 1e-5
    bos_token_id: 50256
    eos_token_id: 50256

tokenizer:
  tokenizer_name_or_path: openai-community/gpt2

data:
  dataset:
    hf_dataset_or_datasets: docs   # any text will do

tokens:
  sequence_length: 32
  micro_batch_size: 10
  train_steps: 20

optimizer:
  zero_stage: 0
  clip_grad: 1.0
  learning_rate_scheduler:
    learning_rate: 3e-4
    lr_warmup_steps: 2
    lr_decay_style: cosine
    min_decay_lr: 1e-5
