"""Models that transformers saved: trained on, converted and sampled."""

import json
from pathlib import Path
from typing import Any

import pytest
import torch
import transformers
from peers import SIZES, anygrid, check_run, load, random_model, train_on_two_grids, write_job


def scaled(rope_type: str, **keys: Any) -> dict[str, Any]:
    return {"rope_parameters": {"rope_type": rope_type, "rope_theta": 300.0, "factor": 4.0} | keys}


SHORT = {"original_max_position_embeddings": 16}
WINDOWED = {"use_sliding_window": True, "sliding_window": 6}
MODELS: dict[str, tuple[str, dict[str, Any]]] = {
    "llama with biases": ("llama", {"attention_bias": True, "mlp_bias": True} | scaled("linear")),
    "llama 3": (
        "llama",
        {"head_dim": 12, "pad_token_id": 3, "tie_word_embeddings": True}
        | scaled("llama3", low_freq_factor=1.0, high_freq_factor=4.0, **SHORT),
    ),
    "mistral": ("mistral", {"sliding_window": 5}),
    "qwen2": ("qwen2", {"max_window_layers": 2} | WINDOWED),
    "qwen3": ("qwen3", {"head_dim": 16} | scaled("yarn", **SHORT)),
    "smollm3": ("smollm3", {"no_rope_layer_interval": 2, "pad_token_id": None} | WINDOWED),
}


@pytest.mark.parametrize("case", MODELS)
def test_training_continues_as_in_pytorch(tmp_path: Path, case: str) -> None:
    model_type, keys = MODELS[case]
    random_model(model_type, **keys).save_pretrained(tmp_path / "start", max_shard_size="90KB")
    train_on_two_grids(write_job(tmp_path, {"init_method": {"path": str(tmp_path / "start")}}))
    check_run(tmp_path, load(tmp_path / "start"))
    assert json.loads((tmp_path / "final/config.json").read_text())["model_type"] == model_type


@pytest.mark.parametrize("case", MODELS)
def test_greedy_text_is_that_of_transformers(tmp_path: Path, case: str) -> None:
    model_type, keys = MODELS[case]
    model = random_model(model_type, **keys, vocab_size=256, eos_token_id=None)
    model.save_pretrained(tmp_path)
    prompt = b"Once upon a time"
    tokens = torch.tensor([list(prompt)])
    for _ in range(30):
        tokens = torch.cat([tokens, model(tokens).logits[:, -1:].argmax(-1)], dim=1)
    options = ["--max-tokens=30", "--temperature=0", "--tokenizer=bytes"]
    text = anygrid("generate", tmp_path, "--prompt", prompt.decode(), *options)
    assert text == bytes(tokens[0].tolist()).decode(errors="replace") + "\n"


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16], ids=str)
def test_conversion_changes_values_only_by_the_rounding_asked_for(
    tmp_path: Path, dtype: torch.dtype
) -> None:
    model = random_model("qwen3").to(dtype)
    model.save_pretrained(tmp_path / "start")
    anygrid("import", tmp_path / "start", tmp_path / "model.h5")
    for name, wanted in [("float32", torch.float32), ("bfloat16", torch.bfloat16)]:
        anygrid("export", tmp_path / "model.h5", tmp_path / name, "--dtype", name)
        expected = {key: value.to(wanted) for key, value in model.state_dict().items()}
        exported = load(tmp_path / name, "auto").state_dict()
        torch.testing.assert_close(exported, expected, rtol=0, atol=0)


def test_the_exported_config_also_has_the_keys_of_transformers_4(tmp_path: Path) -> None:
    model = random_model("llama", **MODELS["llama 3"][1])
    model.save_pretrained(tmp_path / "start")
    anygrid("export", tmp_path / "start", tmp_path / "old")
    config = json.loads((tmp_path / "old/config.json").read_text())
    del config["rope_parameters"], config["dtype"]
    (tmp_path / "old/config.json").write_text(json.dumps(config))
    anygrid("export", tmp_path / "old", tmp_path / "again")
    for folder in ("old", "again"):
        assert load(tmp_path / folder).config.rope_parameters == model.config.rope_parameters


def test_the_bytes_tokenizer_is_exported(tmp_path: Path) -> None:
    job = write_job(tmp_path, {"model_config": SIZES})
    anygrid("train", job, "--device=cpu", "--set", "tokenizer.tokenizer_name_or_path=bytes")
    anygrid("export", tmp_path / "run", tmp_path / "final")
    tokenizer = transformers.AutoTokenizer.from_pretrained(tmp_path / "final")
    text = "".join(map(chr, range(0x180))) + " two  words \U0001f600"
    assert tokenizer(text).input_ids == list(text.encode())
    assert tokenizer.decode(list(text.encode())) == text
