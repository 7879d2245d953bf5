# The run that wrote step-00000003.h5. Paths start at the repository's root.
model:
  dtype: float32
  init_method: {std: 0.2}
  model_config:
    hidden_size: 8
    intermediate_size: 11
    num_hidden_layers: 2
    num_attention_heads: 4
    num_key_value_heads: 2
    vocab_size: 256
    tie_word_embeddings: true
tokens: {sequence_length: 8, train_steps: 6, micro_batch_size: 2, global_batch_size: 7}
tokenizer: {tokenizer_name_or_path: bytes}
data:
  dataset: {hf_dataset_or_datasets: tests/system/format-1/text.txt}
optimizer:
  clip_grad: 1.0
  learning_rate_scheduler: {learning_rate: 0.02, lr_warmup_steps: 2, lr_decay_style: cosine, min_decay_lr: 0.002}
