# Continues the training of SmolLM2-135M on a text of yours. docs/hugging-face.md walks through it:
#   hf download HuggingFaceTB/SmolLM2-135M
#   anygrid import HuggingFaceTB/SmolLM2-135M runs/smollm2-135m.h5
#   anygrid tokenize shakespeare.txt --tokenizer HuggingFaceTB/SmolLM2-135M --out runs/tokens
#   mpirun -n 2 anygrid train input/smollm2-continue.yaml
checkpoints:
  checkpoints_path: runs/smollm2
  checkpoint_interval: 100
  keep_last: 2              # each has 1.5 GiB: the weights and Adam's two moments

model:
  init_method:
    path: runs/smollm2-135m.h5   # this also gives the architecture and the tokenizer

data:
  dataset:
    dataset_folder: runs/tokens

tokens:                     # small enough for a laptop; on GPUs, try 2048, 8 and 256
  sequence_length: 128
  micro_batch_size: 2
  global_batch_size: 4
  train_steps: 12

optimizer:
  zero_stage: 1
  clip_grad: 1.0
  learning_rate_scheduler:
    learning_rate: 1e-4     # far below a fresh model's rate, so that it forgets little
    lr_warmup_steps: 2
    lr_decay_style: cosine
    min_decay_lr: 1e-5
