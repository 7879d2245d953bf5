"""Times `anygrid tokenize` and the tokenizers library on one text, cut into 4 KB documents."""

import argparse
import json
import os
import subprocess
import tempfile
import time
from pathlib import Path

from tokenizers import Tokenizer


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tokenizer", help="a tokenizer.json")
    parser.add_argument("text", type=Path, help="repeated to reach the size")
    parser.add_argument("--megabytes", type=int, default=20)
    parser.add_argument("--threads", default="1")
    parser.add_argument("--program", default="build/anygrid")
    options = parser.parse_args()
    os.environ["OMP_NUM_THREADS"] = os.environ["RAYON_NUM_THREADS"] = options.threads

    text = options.text.read_text(encoding="utf-8")
    copies = max(1, options.megabytes * 10**6 // len(text.encode()))
    documents = [text[at : at + 4000] for at in range(0, len(text), 4000)] * copies
    megabytes = copies * len(text.encode()) / 1e6
    with tempfile.TemporaryDirectory() as folder:
        lines = Path(folder, "in.jsonl")
        lines.write_text("".join(json.dumps({"text": part}) + "\n" for part in documents))
        flags = ["--tokenizer", options.tokenizer, "--out", f"{folder}/out"]
        began = time.perf_counter()
        subprocess.run([options.program, "tokenize", lines, *flags], check=True)
        ours = time.perf_counter() - began

    library = Tokenizer.from_file(options.tokenizer)
    began = time.perf_counter()
    tokens = sum(map(len, library.encode_batch_fast(documents)))
    theirs = time.perf_counter() - began
    print(f"the library gives {tokens:,} tokens")
    print(f"anygrid {megabytes / ours:.1f} MB/s, tokenizers {megabytes / theirs:.1f} MB/s")
    print(f"ratio {theirs / ours:.1f}")


if __name__ == "__main__":
    main()
