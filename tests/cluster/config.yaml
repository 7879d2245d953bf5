# Tiny, endless and exact, so that any chain of jobs can be compared with an unbroken run.
parallelism: {exact: true}
checkpoints: {checkpoint_interval: 1000000}
model:
  dtype: float32
  model_config:
    hidden_size: 8
    intermediate_size: 10
    num_hidden_layers: 2
    num_attention_heads: 2
    num_key_value_heads: 2
    vocab_size: 256
tokens: {sequence_length: 4, micro_batch_size: 1, global_batch_size: 3, train_steps: 1000000}
tokenizer: {tokenizer_name_or_path: bytes}
data:
  dataset: {hf_dataset_or_datasets: text.txt}
