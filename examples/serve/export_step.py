"""Exports one step of a Llama, a Mistral or a Qwen over a paged cache, with which serve.c answers requests."""

import argparse
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.attention.varlen import varlen_attn
from transformers import AttentionInterface, AutoModelForCausalLM

import raddle.torch


def attend(layer: Any, query: Tensor, key: Tensor, value: Tensor, mask: None, **given: Any) -> tuple[Tensor, None]:
    """Puts the new keys and values into their slots, and attends over the pages of each sequence."""
    if given.get("s_aux") is not None or given.get("softcap") is not None:
        raise ValueError("this example has no attention sinks and no soft cap")
    step, slots, starts, lengths, table = given["paging"]
    pools = step.cache[layer.layer_idx]
    for pool, new in ((pools.keys, key), (pools.values, value)):
        pool.flatten(0, 1)[slots] = new[0].transpose(0, 1)
    window = (given.get("sliding_window") or 0) - 1, 0
    options = {"scale": given["scaling"], "window_size": window, "seqused_k": lengths, "block_table": table}
    operands = query[0].transpose(0, 1), pools.keys, pools.values
    output: Any = varlen_attn(*operands, starts, None, step.context, step.context, enable_gqa=True, **options)
    return output[None], None


class Pools(nn.Module):
    def __init__(self, shape: tuple[int, ...], dtype: torch.dtype) -> None:
        super().__init__()
        self.keys, self.values = (nn.Buffer(torch.zeros(shape, dtype=dtype)) for _ in range(2))


class Step(nn.Module):
    """Takes the packed new tokens of several sequences, and gives the next token of each."""

    def __init__(self, model: Any, context: int, pages: int, page: int) -> None:
        super().__init__()
        self.model, self.context, config = model, context, model.config
        size = getattr(config, "head_dim", None) or config.hidden_size // config.num_attention_heads
        shape = pages, page, config.num_key_value_heads, size
        self.cache = nn.ModuleList(Pools(shape, model.dtype) for _ in range(config.num_hidden_layers))
        AttentionInterface.register("serve", attend)
        model.set_attn_implementation("serve")

    def forward(
        self, tokens: Tensor, positions: Tensor, slots: Tensor, ends: Tensor, lengths: Tensor, table: Tensor
    ) -> Any:
        paging = self, slots, F.pad(ends, (1, 0)), lengths, table
        given = {"position_ids": positions[None], "logits_to_keep": ends - 1, "use_cache": False, "paging": paging}
        return {"next": self.model(tokens[None], **given).logits[0].argmax(-1)}


def export(model: Any, context: int, pages: int, page: int, target: str, batch_invariant: bool) -> raddle.Program:
    width = -(-context // page)
    examples = [torch.zeros(shape, dtype=torch.int32) for shape in ([5], [5], [5], [3], [3], [3, width])]
    tokens, sequences = torch.export.Dim("tokens", max=1 << 14), torch.export.Dim("sequences", max=1 << 10)
    shapes = [{0: size} for size in [tokens] * 3 + [sequences] * 3]
    step = Step(model, width * page, pages, page)
    return raddle.torch.export(step, examples, shapes, target, batch_invariant=batch_invariant)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", help="the name or the folder of a pretrained model")
    parser.add_argument("artifact", help="the file to write")
    parser.add_argument("--context", type=int, default=2048, help="the most tokens of one request")
    parser.add_argument("--pages", type=int, default=512, help="the pages of the cache, for all requests together")
    parser.add_argument("--page", type=int, default=16, help="the tokens in a page")
    parser.add_argument("--target", default="sm_80", help="the chip; the default also runs on later ones")
    parser.add_argument("--batch-invariant", action="store_true", help="let no request change the answer to another")
    options = parser.parse_args()
    if min(options.context, options.pages, options.page) < 1:
        parser.error("--context, --pages and --page must be at least 1")

    model = AutoModelForCausalLM.from_pretrained(options.model, dtype=torch.bfloat16)
    program = export(model, options.context, options.pages, options.page, options.target, options.batch_invariant)
    program.save(options.artifact, graph=False)


if __name__ == "__main__":
    main()
