"""Exports a pretrained sentence encoder, with a sample input. See docs/walkthrough.md.

Usage: python examples/export_minilm.py FOLDER
"""

import sys
from pathlib import Path

import torch
from safetensors.torch import save_file
from transformers import AutoModel, AutoTokenizer

NAME = "sentence-transformers/all-MiniLM-L6-v2"
SENTENCES = [
    "The train leaves at noon.",
    "Departure from the platform is at twelve o'clock.",
    "Bread needs time to rise.",
]


class SentenceEncoder(torch.nn.Module):
    """Gives each sentence a vector of length 1: the mean over its tokens, padding left out."""

    def __init__(self) -> None:
        super().__init__()
        self.bert = AutoModel.from_pretrained(NAME)

    def forward(self, input_ids: torch.Tensor, attention_mask: torch.Tensor) -> torch.Tensor:
        tokens = self.bert(input_ids=input_ids, attention_mask=attention_mask).last_hidden_state
        mask = attention_mask.unsqueeze(-1)
        return torch.nn.functional.normalize((tokens * mask).sum(1) / mask.sum(1), dim=-1)


def tokenize(sentences: list[str]) -> dict[str, torch.Tensor]:
    batch = AutoTokenizer.from_pretrained(NAME)(sentences, padding=True, return_tensors="pt")
    return {name: batch[name] for name in ("input_ids", "attention_mask")}


def export(encoder: SentenceEncoder, inputs: dict[str, torch.Tensor], path: Path) -> None:
    sizes = {0: torch.export.Dim("batch", max=256), 1: torch.export.Dim("length", max=512)}
    program = torch.export.export(encoder, tuple(inputs.values()), dynamic_shapes=(sizes, sizes))
    torch.export.save(program, path)


def main() -> None:
    folder = Path(sys.argv[1])
    folder.mkdir(parents=True, exist_ok=True)
    encoder, inputs = SentenceEncoder().eval(), tokenize(SENTENCES)
    export(encoder, inputs, folder / "minilm.pt2")
    save_file(inputs, folder / "sentences.safetensors")
    print("PyTorch's first values:", encoder(**inputs)[0, :4].detach().numpy())


if __name__ == "__main__":
    main()
