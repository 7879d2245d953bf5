# Teaches SmolLM2-135M-Instruct a few chats. docs/fine-tuning.md walks through it:
#   hf download HuggingFaceTB/SmolLM2-135M-Instruct --exclude 'onnx/*'
#   python input/chats_to_ids.py HuggingFaceTB/SmolLM2-135M-Instruct \
#     <input/chats.jsonl >chat-ids.jsonl
#   mpirun -n 2 anygrid train input/smollm2-tune.yaml
checkpoints:
  checkpoints_path: runs/tuned
model:
  init_method:
    path: HuggingFaceTB/SmolLM2-135M-Instruct   # this also gives the architecture and the tokenizer
data:
  dataset:
    hf_dataset_or_datasets: chat-ids.jsonl
    sft_dataloader: true
tokens:
  sequence_length: 256
  micro_batch_size: 1
  global_batch_size: 2
  train_steps: 30
optimizer:
  zero_stage: 1
  clip_grad: 1.0
  learning_rate_scheduler:
    learning_rate: 2e-4     # high, to learn twelve chats by heart; for a real dataset, try 2e-5
    lr_warmup_steps: 2
    lr_decay_style: cosine
    min_decay_lr: 2e-5
