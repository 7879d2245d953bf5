"""chats_to_ids.py MODEL <chats.jsonl >ids.jsonl: applies a model's chat template for fine-tuning.

Few published templates mark the assistant's turns, so this finds them itself: a turn's labels are
the tokens that it adds to the prompt for it, up to the EOS.
"""

import json
import sys

from transformers import AutoTokenizer

Chat = list[dict[str, str]]
tokenizer = AutoTokenizer.from_pretrained(sys.argv[1])


def ids_of(chat: Chat, prompts: bool = False) -> list[int]:
    encoded = tokenizer.apply_chat_template(chat, add_generation_prompt=prompts, return_dict=True)
    return list(encoded["input_ids"])


def example_of(chat: Chat, line: int) -> dict[str, list[int]]:
    ids = ids_of(chat)
    mask = [0] * len(ids)
    for turn in (at for at, message in enumerate(chat) if message["role"] == "assistant"):
        prompt, answered = ids_of(chat[:turn], prompts=True), ids_of(chat[: turn + 1])
        if ids[: len(prompt)] != prompt or ids[: len(answered)] != answered:
            sys.exit(
                f"line {line}: the template rewrites earlier turns, or a token spans the start of "
                "an answer; use a template with {% generation %} and return_assistant_tokens_mask"
            )
        answer = answered[len(prompt) :]
        if tokenizer.eos_token_id in answer:
            answer = answer[: answer.index(tokenizer.eos_token_id) + 1]
        mask[len(prompt) : len(prompt) + len(answer)] = [1] * len(answer)
    return {"input_ids": ids, "assistant_masks": mask}


for number, text in enumerate(sys.stdin, 1):
    if text.strip():
        print(json.dumps(example_of(json.loads(text)["messages"], number)))
