"""The benchmark's models, and one timed run of anygrid or PyTorch on them."""

import array
import json
import os
import random
import shutil
import statistics
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

HERE = Path(__file__).resolve().parent
CORES = len(os.sched_getaffinity(0))

Figures = dict[str, float]


@dataclass(frozen=True)
class Work:
    """A Llama, or with experts a Mixtral, with a tied head, and the batches that it is timed on."""

    hidden: int
    intermediate: int
    layers: int
    heads: int
    kv_heads: int
    vocabulary: int
    length: int
    micro_batch: int
    timed_steps: int
    micro_batches: int = CORES
    data_tokens: int = 1_000_000
    experts: int = 0  # Each token chooses two.

    @property
    def step_tokens(self) -> int:
        return self.length * self.micro_batch * self.micro_batches

    @property
    def step_operations(self) -> float:
        """Forward and backward, counting only the causal half of attention and no recomputation."""
        keys = self.hidden // self.heads * self.kv_heads
        mlp = 6 * self.intermediate + self.experts if self.experts else 3 * self.intermediate
        layer = 2 * (self.hidden + keys) + mlp + self.length
        return 6.0 * self.step_tokens * self.hidden * (self.layers * layer + self.vocabulary)

    def llama(self) -> dict[str, Any]:
        mixture = {"model_type": "mixtral", "num_local_experts": self.experts}
        return (mixture if self.experts else {}) | {
            "hidden_size": self.hidden,
            "intermediate_size": self.intermediate,
            "num_hidden_layers": self.layers,
            "num_attention_heads": self.heads,
            "num_key_value_heads": self.kv_heads,
            "vocab_size": self.vocabulary,
            "max_position_embeddings": self.length,
            "tie_word_embeddings": True,
        }


MODELS = {
    "seed": Work(16, 64, 2, 4, 4, 50272, length=32, micro_batch=10, timed_steps=19),
    "small": Work(256, 768, 4, 8, 4, 8192, length=256, micro_batch=4, timed_steps=5),
    "135m": Work(576, 1536, 30, 9, 3, 49152, length=512, micro_batch=1, timed_steps=3),
    "small-8k": Work(256, 768, 4, 8, 4, 8192, length=8192, micro_batch=1, timed_steps=2),
    "experts": Work(384, 448, 6, 6, 2, 8192, length=256, micro_batch=4, timed_steps=4, experts=16),
}


class Runner:
    """Starts both programs alike: under mpirun, with the cores shared out among the ranks."""

    def __init__(self, program: Path, scratch: Path) -> None:
        self.program = program
        self.scratch = scratch
        self.checkpoints = scratch / "checkpoints"

    def launch(self, command: list[str], ranks: int, cores: int = CORES) -> tuple[str, list[float]]:
        """Returns the output, and each rank's peak resident memory in MiB."""
        settings = {"OMP_NUM_THREADS": str(max(1, cores // ranks))}
        peaks = self.scratch / "peaks"
        peaks.write_text("")
        watched = [sys.executable, "-S", str(HERE / "peak_memory.py"), str(peaks), *command]
        done = subprocess.run(
            ["mpirun", "-n", str(ranks), *watched],
            env=os.environ | settings,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            check=False,
        )
        if done.returncode != 0:
            sys.exit(f"{' '.join(command)} failed:\n{done.stdout[-2000:]}{done.stderr[-4000:]}")
        return done.stdout, [int(kib) / 1024 for kib in peaks.read_text().split()]

    def tokens(self, work: Work) -> Path:
        """A folder of random tokens in datatrove's format."""
        folder = self.scratch / f"tokens-{work.vocabulary}-{work.data_tokens}"
        if not folder.exists():
            folder.mkdir()
            block = array.array("H", random.Random(0).choices(range(work.vocabulary), k=100_000))
            with (folder / "0.ds").open("wb") as file:
                for _ in range(work.data_tokens // len(block)):
                    block.tofile(file)
            (folder / "0.ds.index").write_bytes(work.data_tokens.to_bytes(8, "little"))
            (folder / "0.ds.metadata").write_text(f"random|2\n{work.data_tokens}\n")
        return folder

    def write_config(self, work: Work) -> Path:
        config = {
            "checkpoints": {
                "checkpoints_path": str(self.checkpoints),
                "checkpoint_interval": 1000,
                "async_save": False,
            },
            "model": {"dtype": "float32", "model_config": work.llama()},
            "optimizer": {"clip_grad": 1.0, "weight_decay": 0.01},
            "tokens": {
                "sequence_length": work.length,
                "micro_batch_size": work.micro_batch,
                "global_batch_size": work.micro_batch * work.micro_batches,
                "train_steps": 1 + work.timed_steps,
            },
            "data": {"dataset": {"dataset_folder": str(self.tokens(work))}},
        }
        path = self.scratch / "config.yaml"
        path.write_text(json.dumps(config))
        return path

    def train(
        self, work: Work, ranks: int, flags: str, cores: int = CORES
    ) -> tuple[list[Figures], list[float]]:
        """Runs anygrid on from the checkpoints so far. Returns its metrics and ranks' memory."""
        path = self.write_config(work)
        _, memory = self.launch(
            [str(self.program), "train", str(path), "--device=cpu", *flags.split()], ranks, cores
        )
        lines = (self.checkpoints / "metrics.jsonl").read_text().splitlines()
        return [json.loads(line) for line in lines], memory

    def anygrid(self, work: Work, ranks: int = 1, flags: str = "", cores: int = CORES) -> Figures:
        began = time.perf_counter()
        steps, memory = self.train(work, ranks, flags, cores)
        whole_run = time.perf_counter() - began
        shutil.rmtree(self.checkpoints)
        times = [step["step_seconds"] for step in steps[1:]]
        seconds = statistics.median(times)
        return {
            "tokens/s": work.step_tokens / seconds,
            "MiB": sum(memory),
            "rank MiB": max(memory),
            "step s": seconds,
            "fastest s": min(times),
            "run s": whole_run,
        }

    def pytorch(self, task: str, work: Work, ranks: int, **options: object) -> Figures:
        request = {
            "task": task,
            "llama": work.llama(),
            "batch": work.micro_batch * work.micro_batches // ranks,
            "timed_steps": work.timed_steps,
            "compiled": False,
            "experts": "",
            "folder": str(self.scratch / "pytorch"),
            "launched": time.time(),
        } | options
        (self.scratch / "pytorch").mkdir()
        # Without these, PyTorch returns large tensors to the system and faults them in again.
        allocator = ["env", "MALLOC_MMAP_MAX_=0", f"MALLOC_TRIM_THRESHOLD_={1 << 36}"]
        output, memory = self.launch(
            [*allocator, sys.executable, str(HERE / "peer.py"), json.dumps(request)], ranks
        )
        shutil.rmtree(self.scratch / "pytorch")
        figures: Figures = json.loads(output.splitlines()[-1])
        if task == "train":
            figures |= {"tokens/s": work.step_tokens / figures["step s"], "MiB": sum(memory)}
        return figures
