"""Measures anygrid beside PyTorch on this machine's cores; docs/performance.md gives the method."""

import argparse
import importlib.util
import json
import os
import random
import shutil
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from pathlib import Path

import report
from jobs import CORES, MODELS, Figures, Runner, Work
from report import Rounds

Sides = dict[str, Callable[[], Figures]]

# transformers' experts_implementation, and whether it is compiled. Its batched_mm copies the
# weights for every token, which would take 8 GB in each layer.
DENSE_WAYS = [("", False), ("", True)]
EXPERT_WAYS = [("eager", False), ("eager", True), ("grouped_mm", False), ("grouped_mm", True)]


def take_turns(sides: Sides, count: int, rounds: Rounds) -> Rounds:
    """Adds rounds in which each side runs once, so that a machine's drift hits all alike."""
    for _ in range(count):
        for side, measure in sides.items():
            print(f"  running {side}", file=sys.stderr, flush=True)
            rounds.setdefault(side, []).append(measure())
    return rounds


def with_rate(work: Work, measure: Callable[[Work], Figures]) -> Callable[[], Figures]:
    def run() -> Figures:
        figures = measure(work)
        rates = {"GFLOP/s": "step s", "best GFLOP/s": "fastest s"}
        return figures | {
            rate: work.step_operations / figures[seconds] / 1e9
            for rate, seconds in rates.items()
            if seconds in figures
        }

    return run


def training(model: str, runner: Runner, count: int) -> Rounds:
    """The first round tries all of PyTorch's layouts; only the fastest runs in the others."""
    layouts: dict[str, Callable[[Work], Figures]] = {}
    for name, ranks in (("threads", 1), ("DDP", CORES)):
        for experts, compiled in EXPERT_WAYS if MODELS[model].experts else DENSE_WAYS:
            way = ("compiled" if compiled else "eager") + (experts and f" ({experts} experts)")
            layouts[f"PyTorch {way}, {name}"] = partial(
                runner.pytorch, "train", ranks=ranks, compiled=compiled, experts=experts
            )
    layouts["anygrid, threads"] = runner.anygrid
    layouts["anygrid, ranks"] = partial(runner.anygrid, ranks=CORES, flags="--zero=1")
    layouts["exact, ranks"] = partial(
        runner.anygrid, ranks=CORES, flags="--zero=1 --set parallelism.exact=true"
    )
    sides = {side: with_rate(MODELS[model], measure) for side, measure in layouts.items()}
    rounds = take_turns(sides, 1, {})
    best = report.fastest(rounds, "PyTorch")
    return take_turns(
        {side: sides[side] for side in sides if side == best or "PyTorch" not in side},
        count - 1,
        rounds,
    )


def first_step(runner: Runner, count: int) -> Rounds:
    """From the launch to the end of the first step. Compiling would only delay PyTorch's."""
    work = replace(MODELS["135m"], timed_steps=1)
    runner.tokens(work)

    def ours() -> Figures:
        log = runner.checkpoints / "metrics.jsonl"
        with ThreadPoolExecutor() as pool:
            began = time.perf_counter()
            job = pool.submit(runner.anygrid, work)
            while not job.done() and not (log.exists() and log.stat().st_size):
                time.sleep(0.01)
            return {"first step s": time.perf_counter() - began} | job.result()

    sides: Sides = {"anygrid": ours, "PyTorch": partial(runner.pytorch, "train", work, 1)}
    return take_turns(sides, count, {})


def generate(runner: Runner, count: int) -> Rounds:
    """Greedy decoding, less a run of one token, which measures the loading and the prompt."""
    work, model = MODELS["135m"], str(runner.scratch / "model")
    prompt, tokens = "A prompt of thirty-two letters: ", 256
    runner.pytorch("write", work, 1, model=model)

    def seconds_for(words: int) -> float:
        flags = [f"--prompt={prompt}", f"--max-tokens={words}", "--temperature=0"]
        began = time.perf_counter()
        text, _ = runner.launch([str(runner.program), "generate", model, *flags], 1)
        if len(text.removeprefix(prompt).split()) != words:
            sys.exit(f"anygrid generate did not write {words} words:\n{text}")
        return time.perf_counter() - began

    sides: Sides = {
        "anygrid": lambda: {"tokens/s": tokens / (seconds_for(1 + tokens) - seconds_for(1))},
        "transformers": partial(
            runner.pytorch, "generate", work, 1, model=model, prompt=prompt, tokens=tokens
        ),
    }
    return take_turns(sides, count, {})


def checkpoint(runner: Runner, count: int) -> Rounds:
    work = replace(MODELS["135m"], length=16, timed_steps=2)
    size = 0

    def ours() -> Figures:
        nonlocal size
        each_step = "--set checkpoints.checkpoint_interval=1"
        runner.train(work, 2, f"--tp=2 --stop-at=1 {each_step}")
        size = max(file.stat().st_size for file in runner.checkpoints.iterdir())
        (saved, restarted, _), _ = runner.train(
            work, 2, f"--zero=1 --set checkpoints.async_save=true {each_step}"
        )
        shutil.rmtree(runner.checkpoints)
        return {
            "save s": saved["save_stall_seconds"],
            "load s": restarted["load_seconds"],
            "stall s": restarted["save_stall_seconds"],
        }

    def raw_write() -> Figures:
        block = os.urandom(8 << 20)
        with tempfile.TemporaryFile(dir=runner.scratch, buffering=0) as file:
            start = time.perf_counter()
            while file.tell() < size:
                file.write(block)
            os.fsync(file.fileno())
            return {"save s": time.perf_counter() - start}

    sides: Sides = {
        "anygrid": ours,
        "DCP": partial(runner.pytorch, "checkpoint", work, 2),
        "raw write": raw_write,
    }
    return take_turns(sides, count, {})


def checkpoint_memory(runner: Runner, count: int) -> Rounds:
    def measure() -> Figures:
        program = runner.program.parent / "bench" / "checkpoint_memory"
        with tempfile.TemporaryDirectory(dir=runner.scratch) as folder:
            output, _ = runner.launch([str(program), folder], 2)
        return dict(json.loads(output))

    return take_turns({"beyond the state and the snapshot": measure}, count, {})


def scaling(runner: Runner, count: int) -> Rounds:
    """A pipeline needs many micro-batches, and more layers than `small` has to balance its head."""
    work = replace(
        MODELS["small"],
        layers=8,
        vocabulary=512,
        length=256,
        micro_batch=1,
        micro_batches=24,
        timed_steps=8,
    )
    sides: Sides = {"one core": with_rate(work, partial(runner.anygrid, cores=1))}
    for flags in ("--dp=2 --zero=1", "--tp=2", "--pp=2"):
        sides[flags] = with_rate(work, partial(runner.anygrid, ranks=2, flags=flags, cores=2))
    return take_turns(sides, count, {})


def context(runner: Runner, count: int) -> Rounds:
    """A rank's activations are what it holds beyond the same job on a sequence of 16 tokens."""
    work = replace(MODELS["small"], length=16384, micro_batch=1, micro_batches=1, timed_steps=2)

    def on(ranks: int, work: Work) -> Figures:
        job = partial(runner.anygrid, ranks=ranks, flags=f"--cp={ranks}", cores=ranks)
        fixed = job(replace(work, length=16))["rank MiB"]
        figures = job(work)
        return figures | {"activation MiB": figures["rank MiB"] - fixed}

    sides = {"one core": 1, "--cp=2": 2}
    return take_turns(
        {side: with_rate(work, partial(on, ranks)) for side, ranks in sides.items()}, count, {}
    )


def expert_ranks(runner: Runner, count: int) -> Rounds:
    """A rank's share of the experts is what it holds beyond the same job with very narrow ones."""
    work = replace(MODELS["experts"], micro_batches=4)

    def on(ranks: int, work: Work) -> Figures:
        job = partial(runner.anygrid, ranks=ranks, flags=f"--ep={ranks}", cores=ranks)
        fixed = job(replace(work, intermediate=2, timed_steps=1))["rank MiB"]
        figures = job(work)
        return figures | {"expert MiB": figures["rank MiB"] - fixed}

    sides = {"one core": 1, "--ep=2": 2}
    return take_turns(
        {side: with_rate(work, partial(on, ranks)) for side, ranks in sides.items()}, count, {}
    )


def many_datasets(runner: Runner, count: int) -> Rounds:
    """Layers of 128 tiny experts, saved with EP=2 and loaded with TP=2."""
    tiny = Work(16, 8, 94, 2, 2, 256, length=8, micro_batch=1, timed_steps=1, experts=128)

    def of(layers: int) -> Figures:
        work = replace(tiny, layers=layers)
        runner.train(work, 2, "--ep=2 --stop-at=1")
        (saved, restarted), memory = runner.train(work, 2, "--tp=2")
        shutil.rmtree(runner.checkpoints)
        return {
            "datasets": 3 * (2 + layers * (7 + 3 * work.experts)),
            "save s": saved["save_stall_seconds"],
            "load s": restarted["load_seconds"],
            "rank MiB": max(memory),
        }

    return take_turns({f"{layers} layers": partial(of, layers) for layers in (12, 94)}, count, {})


def packing(runner: Runner, count: int) -> Rounds:
    """Examples of 20 to 500 tokens in samples of 4,096, from an empty cache to the first step."""
    work = replace(MODELS["seed"], vocabulary=256, length=4096, micro_batch=1, timed_steps=0)

    def of(rows: int) -> Figures:
        path = runner.scratch / "examples.jsonl"
        with path.open("w") as file:
            for size in random.Random(0).choices(range(9, 490), k=rows):
                print(json.dumps({"prompt": "a question", "completion": "a" * size}), file=file)
        dataset = json.dumps({"hf_dataset_or_datasets": str(path), "sft_dataloader": True})
        began = time.perf_counter()
        with tempfile.TemporaryDirectory(dir=runner.scratch) as cache:
            config = runner.write_config(work)
            job = [str(runner.program), "train", str(config), "--device=cpu"]
            output, peaks = runner.launch(
                ["env", f"ANYGRID_CACHE={cache}", *job, f"--set=data.dataset={dataset}"], 1
            )
        seconds = time.perf_counter() - began
        shutil.rmtree(runner.checkpoints)
        padding = float(output.partition("% padding")[0].split()[-1])
        return {"% filled": 100 - padding, "MiB": peaks[0], "run s": seconds}

    return take_turns(
        {f"{rows:,} rows": partial(of, rows) for rows in (3 * 10**5, 3 * 10**6)}, count, {}
    )


def growth(runner: Runner, count: int) -> Rounds:
    base = replace(MODELS["small"], micro_batch=1, timed_steps=8, data_tokens=10_000_000)
    works = {
        "base": replace(base, timed_steps=50),
        "10 x length": replace(base, length=10 * base.length, timed_steps=4),
        "10 x layers": replace(base, layers=10 * base.layers),
        "10 x data": replace(base, timed_steps=50, data_tokens=10 * base.data_tokens),
    }
    ranks = partial(runner.anygrid, ranks=CORES, flags="--zero=1")
    return take_turns({side: with_rate(work, ranks) for side, work in works.items()}, count, {})


def kernels(runner: Runner, count: int) -> Rounds:
    rounds: Rounds = {}
    for _ in range(count):
        output, _ = runner.launch([str(runner.program.parent / "bench" / "kernels")], 1, cores=1)
        for name, value in json.loads(output).items():
            rounds.setdefault(name, []).append(
                {"ns an element" if name.startswith("pass/") else "GFLOP/s": value}
            )
    return rounds


PARTS: dict[str, Callable[[Runner, int], Rounds]] = {
    **{model: partial(training, model) for model in MODELS},
    **{
        part.__name__: part
        for part in (
            first_step,
            generate,
            context,
            packing,
            expert_ranks,
            checkpoint,
            checkpoint_memory,
            many_datasets,
            scaling,
            growth,
            kernels,
        )
    },
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"any of {', '.join(PARTS)}; by default all")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument(
        "--build", type=Path, default=Path("build"), help="holds anygrid, and gets the results"
    )
    options = parser.parse_args()
    parts = options.parts or list(PARTS)
    if unknown := [part for part in parts if part not in PARTS]:
        parser.error(f"no part is called {unknown[0]}; there are {', '.join(PARTS)}")
    if options.rounds < 1:
        parser.error("--rounds must be at least 1")
    if {*MODELS, "first_step", "generate", "checkpoint"} & set(parts) and not all(
        map(importlib.util.find_spec, ("torch", "transformers"))
    ):
        parser.error(
            f"{sys.executable} lacks torch or transformers; install them, or set BENCH_PYTHON"
        )

    folder = options.build.resolve() / "bench"
    folder.mkdir(exist_ok=True)
    stored = folder / "results.json"
    results: dict[str, Rounds] = json.loads(stored.read_text()) if stored.exists() else {}
    for part in parts:
        # Not in /tmp, which may be memory, where a sync costs nothing.
        with tempfile.TemporaryDirectory(dir=folder) as scratch:
            results[part] = PARTS[part](
                Runner(folder.parent / "anygrid", Path(scratch)), options.rounds
            )
        print(report.text(part, results[part]), flush=True)
        stored.write_text(json.dumps(results, indent=1))
        (folder / "performance.svg").write_text(
            report.plot({name: results[name] for name in PARTS if name in results})
        )
    print(f"The latest results of each part are in {stored}, and their plot is beside it.")


if __name__ == "__main__":
    main()
