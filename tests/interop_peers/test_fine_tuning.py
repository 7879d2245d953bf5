"""Examples as pyarrow writes them, scored one at a time by transformers."""

import json
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch
from peers import VOCABULARY, anygrid, random_model

RANDOM = np.random.default_rng(3)
IDS = [RANDOM.integers(VOCABULARY, size=3 + row * 7 % 40).tolist() for row in range(120)]
MASKS = [[at % 5 > 1 for at in range(len(ids))] for ids in IDS]


def evaluate(root: Path, table: Any, **options: Any) -> Any:
    pq.write_table(table, root / "rows.parquet", **options)
    dataset = {"hf_dataset_or_datasets": str(root / "rows.parquet"), "sft_dataloader": True}
    config = {
        "checkpoints": {"checkpoints_path": str(root / "run")},
        "model": {"dtype": "float32", "init_method": {"path": str(root / "model")}},
        "data": {"dataset": dataset},
        "validation": {"dataset": dataset},
        "tokens": {"sequence_length": 63, "train_steps": 1, "micro_batch_size": 4},
    }
    (root / "config.yaml").write_text(json.dumps(config))
    return json.loads(anygrid("eval", root / "config.yaml", "--device=cpu", "--cp=2", ranks=2))


def expect_score(result: Any, model: Any, ids: list[list[int]], masks: list[list[bool]]) -> None:
    losses = []
    for tokens, mask in zip(map(torch.tensor, ids), map(torch.tensor, masks), strict=True):
        logits = model(tokens[None, :-1]).logits[0]
        losses += torch.nn.functional.cross_entropy(logits, tokens[1:], reduction="none")[
            mask[1:]
        ].tolist()
    assert result["tokens"] == len(losses)
    assert result["loss"] == pytest.approx(np.mean(losses), rel=1e-5)


@pytest.fixture
def model(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> Any:
    monkeypatch.setenv("ANYGRID_CACHE", str(tmp_path / "cache"))
    model = random_model("llama", num_hidden_layers=2, eos_token_id=7)
    model.save_pretrained(tmp_path / "model")
    return model.double().requires_grad_(False)


@pytest.mark.parametrize(
    ("ids_type", "mask_type", "options"),
    [
        (pa.list_(pa.int32()), pa.list_(pa.int8()), {"row_group_size": 50, "data_page_size": 100}),
        (pa.large_list(pa.int64()), pa.list_(pa.bool_()), {"data_page_version": "2.0"}),
    ],
)
def test_ids_and_masks(
    tmp_path: Path, model: Any, ids_type: Any, mask_type: Any, options: Any
) -> None:
    table = pa.table(
        {
            "messages": [[{"role": "user", "content": "unread"}]] * (len(IDS) + 2),
            "input_ids": pa.array([[], *IDS, []], ids_type),
            "assistant_masks": pa.array([[], *MASKS, []]).cast(mask_type),
        }
    )
    expect_score(evaluate(tmp_path, table, **options), model, IDS, MASKS)


def test_prompts_and_completions(tmp_path: Path, model: Any) -> None:
    prompts = [f"é {row}?" for row in range(30)]
    completions = ["ok" * (row % 9) for row in range(30)]
    ids = [[*(a + b).encode(), 7] for a, b in zip(prompts, completions, strict=True)]
    masks = [
        [at >= len(prompt.encode()) for at in range(len(tokens))]
        for prompt, tokens in zip(prompts, ids, strict=True)
    ]
    table = pa.table({"completion": completions, "prompt": prompts})
    expect_score(evaluate(tmp_path, table, row_group_size=7), model, ids, masks)
