"""Runs anygrid, and trains the same job with transformers and PyTorch."""

import json
import os
import subprocess
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pytest
import torch
import transformers
import yaml

PROGRAM = os.environ.get("ANYGRID", "build/anygrid")
STEPS, BATCH, LENGTH, VOCABULARY = 3, 5, 20, 261
RATE, DECAY, CLIP, EPSILON = 0.01, 0.5, 0.7, 1e-5
SIZES = {
    "hidden_size": 48,
    "intermediate_size": 50,
    "num_hidden_layers": 4,
    "num_attention_heads": 6,
    "num_key_value_heads": 2,
    "vocab_size": VOCABULARY,
    "max_position_embeddings": 64,
}

# Few enough tokens are frequent that every sample repeats some; 0 ends a document.
TOKENS = (np.random.default_rng(5).zipf(1.3, STEPS * BATCH * (LENGTH + 1)) + 2) % VOCABULARY
TOKENS[[6, 7, 20, 21, 33, 60, 61, 62, 130, 200, -1]] = 0

Loss = Callable[[Any, torch.Tensor], torch.Tensor]
torch.set_num_threads(1)


def anygrid(*arguments: object, ranks: int = 1) -> str:
    launcher = ["mpirun", "-n", str(ranks)] if ranks > 1 else []
    command = [*launcher, PROGRAM, *map(str, arguments)]
    result = subprocess.run(
        command, stdin=subprocess.DEVNULL, capture_output=True, timeout=300, check=False
    )
    assert result.returncode == 0, result.stderr.decode(errors="replace")
    return result.stdout.decode()


def random_model(model_type: str, **keys: Any) -> Any:
    """Every parameter is random, norms and biases too, so that none can stand in for another."""
    config = transformers.AutoConfig.for_model(model_type, **(SIZES | keys))
    model = transformers.AutoModelForCausalLM.from_config(config)
    generator = torch.Generator().manual_seed(1)
    for name, parameter in model.named_parameters():
        noise = 0.15 * torch.randn(parameter.shape, generator=generator)
        parameter.data = noise + ("norm" in name)
    return model.eval()


def load(folder: Path, dtype: Any = torch.float64) -> Any:
    model, report = transformers.AutoModelForCausalLM.from_pretrained(
        folder, dtype=dtype, output_loading_info=True, experts_implementation="eager"
    )
    assert not any(report.values()), report
    return model


def write_job(root: Path, model: dict[str, Any], **optimizer: Any) -> Path:
    data = root / "tokens"
    data.mkdir()
    TOKENS.astype("<u2").tofile(data / "a.ds")
    (np.flatnonzero(TOKENS == 0) + 1).astype("<u8").tofile(data / "a.ds.index")
    config = {
        "checkpoints": {"checkpoints_path": str(root / "run"), "save_initial_state": True},
        "model": model,
        "data": {
            "dataset": {"dataset_folder": str(data), "token_size_in_bytes": 2, "shuffle": False}
        },
        "tokens": {
            "sequence_length": LENGTH,
            "train_steps": STEPS,
            "micro_batch_size": 2,
            "global_batch_size": BATCH,
        },
        "optimizer": optimizer
        | {
            "adam_eps": EPSILON,
            "weight_decay": DECAY,
            "clip_grad": CLIP,
            "learning_rate_scheduler": {"learning_rate": RATE, "lr_warmup_style": "constant"},
        },
    }
    (root / "job.yaml").write_text(yaml.safe_dump(config))
    return root / "job.yaml"


def train_on_two_grids(job: Path) -> None:
    anygrid("train", job, "--device=cpu", "--tp=2", "--stop-at=1", ranks=2)
    anygrid("train", job, "--device=cpu", "--pp=2", "--zero=1", ranks=4)


def plain_loss(model: Any, samples: torch.Tensor) -> torch.Tensor:
    logits = model(samples[:, :-1], use_cache=False).logits
    return torch.nn.functional.cross_entropy(logits.transpose(1, 2), samples[:, 1:])


def check_run(
    root: Path,
    model: Any,
    loss_of: Loss = plain_loss,
    decays: Callable[[str], bool] = lambda name: True,
) -> None:
    """The run under `root` has the losses, norms and exported weights that PyTorch gets."""
    trained = {name: one for name, one in model.named_parameters() if one.requires_grad}
    before = {name: one.detach().clone() for name, one in trained.items()}
    groups = [
        {"params": [one], "weight_decay": DECAY * decays(name)} for name, one in trained.items()
    ]
    adam = torch.optim.AdamW(groups, lr=RATE, betas=(0.9, 0.95), eps=EPSILON)
    rows = [json.loads(line) for line in (root / "run/metrics.jsonl").read_text().splitlines()]
    batches = torch.from_numpy(TOKENS).view(STEPS, BATCH, LENGTH + 1)
    for row, samples in zip(rows, batches, strict=True):
        adam.zero_grad()
        loss = loss_of(model, samples)
        loss.backward()
        norm = torch.nn.utils.clip_grad_norm_(trained.values(), CLIP)
        adam.step()
        assert row["loss"] == pytest.approx(loss.item(), rel=2e-5)
        assert row["grad_norm"] == pytest.approx(norm.item(), rel=1e-4)

    anygrid("export", root / "run", root / "final")
    exported = load(root / "final")
    for name, expected in trained.items():
        error = (exported.get_parameter(name) - expected).norm()
        assert error < 1e-3 * (expected - before[name]).norm(), name
    assert loss_of(exported, batches[0]).item() == pytest.approx(
        loss_of(model, batches[0]).item(), rel=2e-5
    )
