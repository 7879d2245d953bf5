# Takes the first run to sequences that are 16 times as long; docs/long-context.md walks through it:
#   anygrid train input/tiny.yaml
#   mpirun -n 2 anygrid train input/tiny-long.yaml
checkpoints:
  checkpoints_path: runs/tiny-long    # a new RoPE needs a new folder
  resume_checkpoint_path: runs/tiny   # its weights and its optimizer state
  load_lr_scheduler: false            # steps, learning rate and data begin anew
parallelism:
  context_parallel_size: 2
model:
  model_config:
    hidden_size: 128
    intermediate_size: 352
    num_hidden_layers: 4
    num_attention_heads: 4
    vocab_size: 256
    rope_theta: 500000                # it was 10,000
tokenizer:
  tokenizer_name_or_path: bytes
data:
  dataset:
    hf_dataset_or_datasets: docs
tokens:
  sequence_length: 2048
  micro_batch_size: 1
  global_batch_size: 2
  train_steps: 40
optimizer:
  learning_rate_scheduler: {learning_rate: 5e-4, lr_warmup_steps: 4, min_decay_lr: 1e-4}
