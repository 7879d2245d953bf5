"""Mixtures of experts, beside transformers' three classes."""

import json
from pathlib import Path
from typing import Any

import pytest
import torch
from peers import SIZES, anygrid, check_run, load, random_model, write_job

EXPERTS = {"num_experts_per_tok": 2, "router_aux_loss_coef": 0.3}
QWEN = EXPERTS | {"num_experts": 5, "moe_intermediate_size": 14}
WINDOWED = {"use_sliding_window": True, "sliding_window": 6}
MODELS: dict[str, dict[str, Any]] = {
    "mixtral": EXPERTS | {"num_local_experts": 4, "sliding_window": 5},
    "qwen2_moe": QWEN | WINDOWED | {"shared_expert_intermediate_size": 9, "mlp_only_layers": [2]},
    "qwen3_moe": QWEN | WINDOWED | {"norm_topk_prob": True, "decoder_sparse_step": 2},
}


def loss_with_balance(model: Any, samples: torch.Tensor) -> torch.Tensor:
    """Its value is the cross-entropy, and its gradient has the balance loss too."""
    output = model(samples[:, :-1], use_cache=False, output_router_logits=True)
    k = model.config.num_experts_per_tok
    terms = []
    for logits in output.router_logits:
        for scores in logits.softmax(-1).chunk(len(samples)):
            tokens, experts = scores.shape
            counts = scores.topk(k).indices.flatten().bincount(minlength=experts)
            terms.append(experts * (counts * scores.sum(0)).sum() / tokens**2)
    balance = model.config.router_aux_loss_coef * torch.stack(terms).mean()
    loss = torch.nn.functional.cross_entropy(output.logits.transpose(1, 2), samples[:, 1:])
    return loss + balance - balance.detach()


@pytest.mark.parametrize("model_type", MODELS)
def test_training_continues_as_in_pytorch(tmp_path: Path, model_type: str) -> None:
    random_model(model_type, **MODELS[model_type]).save_pretrained(tmp_path / "start")
    job = write_job(tmp_path, {"init_method": {"path": str(tmp_path / "start")}})
    anygrid("train", job, "--device=cpu", "--tp=2", "--ep=2", "--stop-at=1", ranks=4)
    anygrid("train", job, "--device=cpu", "--cp=2", "--pp=2", "--zero=3", ranks=4)
    check_run(tmp_path, load(tmp_path / "start"), loss_with_balance)
    assert json.loads((tmp_path / "final/config.json").read_text())["model_type"] == model_type


@pytest.mark.parametrize("model_type", MODELS)
def test_stacked_experts_write_the_text_of_transformers(tmp_path: Path, model_type: str) -> None:
    model = random_model(model_type, **MODELS[model_type], vocab_size=256, eos_token_id=None)
    model.save_pretrained(tmp_path, save_original_format=False)
    assert b"experts.gate_up_proj" in (tmp_path / "model.safetensors").read_bytes()
    model = load(tmp_path)
    tokens = torch.tensor([list(b"Once upon")])
    for _ in range(12):
        tokens = torch.cat([tokens, model(tokens).logits[:, -1:].argmax(-1)], dim=1)
    options = ["--max-tokens=12", "--temperature=0", "--tokenizer=bytes"]
    text = anygrid("generate", tmp_path, "--prompt=Once upon", *options)
    assert text == bytes(tokens[0].tolist()).decode(errors="replace") + "\n"


def test_nanotrons_experts_are_exported_with_an_idle_shared_one(tmp_path: Path) -> None:
    experts = {"num_experts": 4, "moe_intermediate_size": 10, "router_aux_loss_coef": 0.3}
    job = write_job(tmp_path, {"model_config": SIZES | {"moe_config": experts}})
    anygrid("train", job, "--device=cpu")
    anygrid("export", tmp_path / "run/step-00000000.h5", tmp_path / "start")
    model = load(tmp_path / "start")
    for name, parameter in model.named_parameters():
        parameter.requires_grad = "shared_expert" not in name
    check_run(tmp_path, model, loss_with_balance)
