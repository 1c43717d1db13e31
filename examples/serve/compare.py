"""Checks the answers of serve.c against PyTorch's greedy tokens, up to the first near-tie of each."""

import argparse
from pathlib import Path
from typing import Any

import torch
from transformers import AutoModelForCausalLM

#: Logits that differ by less than this share of the greater may swap places in bf16.
NEAR_TIE = 2**-6


@torch.no_grad()
def compare(model: Any, requests: str, answers: str) -> int:
    """Returns the number of tokens that agree. Raises `ValueError` for an answer that differs in another way."""
    given = {int(line): [*map(int, rest.split())] for line, rest in (each.split(":") for each in answers.splitlines())}
    agreed = 0
    for line, request in enumerate(requests.splitlines(), 1):
        if not request.strip():
            continue
        (count, *prompt), answer = map(int, request.split()), given.get(line, [])
        if len(answer) != count:
            raise ValueError(f"line {line} asks for {count} tokens, but got {len(answer)}")
        rows = model(torch.tensor([prompt + answer[:-1]]), use_cache=False).logits[0, -count:].float()
        for logits, token in zip(rows, answer, strict=True):
            if logits.max() - logits[token] > NEAR_TIE * logits.max().abs():
                raise ValueError(f"line {line} got the token {token}, where PyTorch takes {logits.argmax()}")
            if token != logits.argmax():
                break
            agreed += 1
    return agreed


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", help="the name or the folder of the model that was exported")
    parser.add_argument("requests", type=Path, help="what serve read")
    parser.add_argument("answers", type=Path, help="what serve printed")
    options = parser.parse_args()
    model = AutoModelForCausalLM.from_pretrained(options.model, dtype=torch.bfloat16)
    print(compare(model, options.requests.read_text(), options.answers.read_text()), "tokens are PyTorch's")


if __name__ == "__main__":
    main()
