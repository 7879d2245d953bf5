"""One rank of PyTorch's side. It takes a request and prints figures, both as JSON."""

import json
import os
import statistics
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import tokenizers
import torch
import transformers
from torch import distributed
from torch.distributed import checkpoint, tensor


@contextmanager
def stopwatch(figures: dict[str, float], name: str) -> Iterator[None]:
    """Times a block until the slowest rank has finished it."""
    distributed.barrier()
    start = time.perf_counter()
    yield
    distributed.barrier()
    figures[name] = time.perf_counter() - start


class LlamaWithLoss(torch.nn.Module):
    """One module, so that the compiler may fuse the loss with the head."""

    def __init__(self, sizes: dict[str, Any], experts: str = "") -> None:
        super().__init__()
        keys = {"model_type": "llama", "use_cache": False} | sizes
        self.llama = transformers.AutoModelForCausalLM.from_config(
            transformers.AutoConfig.for_model(**keys, output_router_logits=bool(experts)),
            experts_implementation=experts or None,
        )

    def forward(self, inputs: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
        output = self.llama(input_ids=inputs)
        logits = output.logits.view(labels.numel(), -1)
        loss = torch.nn.functional.cross_entropy(logits, labels.view(-1))
        return loss + 0.001 * output.aux_loss if "aux_loss" in output else loss


def time_training(request: dict[str, Any]) -> dict[str, float]:
    sizes = request["llama"]
    model: Any = LlamaWithLoss(sizes, request["experts"])
    weights = list(model.parameters())
    adamw = torch.optim.AdamW(weights, fused=True)
    if distributed.get_world_size() > 1:
        model = torch.nn.parallel.DistributedDataParallel(model, gradient_as_bucket_view=True)
    if request["compiled"]:
        model = torch.compile(model)

    # The first step compiles, and in the second DDP rebuilds its buckets.
    untimed = 2
    seconds: dict[str, float] = {}
    ends = []
    for step in range(untimed + request["timed_steps"]):
        with stopwatch(seconds, f"step {step}"):
            shape = (request["batch"], sizes["max_position_embeddings"])
            model(*(torch.randint(sizes["vocab_size"], shape) for _ in range(2))).backward()
            torch.nn.utils.clip_grad_norm_(weights, max_norm=1)
            adamw.step()
            adamw.zero_grad()
        ends.append(time.time())
    return {
        "step s": statistics.median(list(seconds.values())[untimed:]),
        "first step s": ends[0] - request["launched"],
    }


def time_checkpoints(request: dict[str, Any]) -> dict[str, float]:
    """Weights and two moments: saved as tensor parallelism cuts them, and loaded by rows."""
    mesh = tensor.init_device_mesh("cpu", (distributed.get_world_size(),))
    with torch.device("meta"):
        model = LlamaWithLoss(request["llama"])
    by_tp, by_rows = {}, {}
    for name, weight in model.named_parameters():
        axis = 1 if name.endswith(("o_proj.weight", "down_proj.weight")) else 0
        for slot in range(3):
            by_tp[f"{name}.{slot}"] = tensor.empty(
                weight.shape, device_mesh=mesh, placements=[tensor.Shard(axis)]
            )
            by_rows[f"{name}.{slot}"] = tensor.zeros(
                weight.shape, device_mesh=mesh, placements=[tensor.Shard(0)]
            )
            by_tp[f"{name}.{slot}"].to_local().uniform_()

    seconds: dict[str, float] = {}
    with stopwatch(seconds, "save s"):
        checkpoint.save(by_tp, checkpoint_id=f"{request['folder']}/first")
    with stopwatch(seconds, "load s"):
        checkpoint.load(by_rows, checkpoint_id=f"{request['folder']}/first")
    background = distributed.new_group()
    with stopwatch(seconds, "stall s"):
        saving: Any = checkpoint.async_save(
            by_rows, checkpoint_id=f"{request['folder']}/second", process_group=background
        )
    saving.result()
    return seconds


def write_model(request: dict[str, Any]) -> dict[str, float]:
    """Fresh weights, and a tokenizer in which each id beyond the bytes is one word."""
    torch.manual_seed(0)
    LlamaWithLoss(request["llama"]).llama.save_pretrained(request["model"])
    alphabet = sorted(tokenizers.pre_tokenizers.ByteLevel.alphabet())
    words = [f"Ġw{at}" for at in range(request["llama"]["vocab_size"] - len(alphabet))]
    ids = {token: at for at, token in enumerate(alphabet + words)}
    tokenizer = tokenizers.Tokenizer(tokenizers.models.BPE(ids, []))
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = tokenizers.decoders.ByteLevel()
    tokenizer.save(f"{request['model']}/tokenizer.json")
    return {}


def time_generation(request: dict[str, Any]) -> dict[str, float]:
    model: Any = transformers.AutoModelForCausalLM.from_pretrained(request["model"])
    tokenizer = tokenizers.Tokenizer.from_file(f"{request['model']}/tokenizer.json")
    prompt = torch.tensor([tokenizer.encode(request["prompt"]).ids])
    seconds: dict[str, float] = {}
    for name, count in (("warm-up", 2), ("one", 1), ("all", 1 + request["tokens"])):
        with stopwatch(seconds, name):
            model.generate(prompt, min_new_tokens=count, max_new_tokens=count, use_cache=True)
    return {"tokens/s": request["tokens"] / (seconds["all"] - seconds["one"])}


TASKS = {
    "train": time_training,
    "checkpoint": time_checkpoints,
    "write": write_model,
    "generate": time_generation,
}


def main() -> None:
    request = json.loads(sys.argv[1])
    rank, ranks = (
        int(os.environ.get(f"OMPI_COMM_WORLD_{name}") or os.environ[f"PMI_{name}"])
        for name in ("RANK", "SIZE")
    )
    os.environ.setdefault("GLOO_SOCKET_IFNAME", "lo")
    distributed.init_process_group(
        "gloo", f"file://{request['folder']}/meeting", rank=rank, world_size=ranks
    )
    figures = TASKS[request["task"]](request)
    distributed.barrier()
    distributed.destroy_process_group()
    if rank == 0:
        print(json.dumps(figures))


if __name__ == "__main__":
    main()
