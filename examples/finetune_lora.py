"""Fine-tunes SmolLM2-135M on a text with PEFT's LoRA, and hands the adapter back.

    python examples/finetune_lora.py docs/*.md --folder run [--steps 50] [--compare]

It needs `peft`. A second run with more steps resumes from the folder. At the end the folder has the
adapter as PEFT saves it, and the merged model, with which `geartrain.text` continues a prompt.
--compare turns dropout off, takes the same steps in PyTorch, and prints both losses.
"""

import argparse
import statistics
from pathlib import Path
from typing import Any

import geartrain
import geartrain.text
import peft
import torch
import transformers

NAME = "HuggingFaceTB/SmolLM2-135M-Instruct"
BATCH, LENGTH = 4, 128
LEARNING_RATE, VALIDATION_BATCHES, VALIDATE_EVERY = 1e-3, 4, 10


class NextTokenLoss(torch.nn.Module):
    def __init__(self, dropout: float) -> None:
        super().__init__()
        torch.manual_seed(0)
        base = transformers.AutoModelForCausalLM.from_pretrained(NAME, dtype=torch.float32)
        lora = peft.LoraConfig(r=8, target_modules=["q_proj", "v_proj"], lora_dropout=dropout)
        self.net: Any = peft.get_peft_model(base, lora)

    def forward(self, tokens: torch.Tensor) -> Any:
        return self.net(input_ids=tokens, labels=tokens, use_cache=False).loss


def batches_of(text: str, steps: int) -> tuple[list[torch.Tensor], list[torch.Tensor]]:
    """For training, and from the end of the text for validation."""
    tokenizer = transformers.AutoTokenizer.from_pretrained(NAME)
    tokens = torch.tensor(tokenizer.encode(text, verbose=False))
    held_out = VALIDATION_BATCHES * BATCH * LENGTH
    if len(tokens) < held_out + LENGTH:
        raise SystemExit(
            f"the text has {len(tokens)} tokens, and needs at least {held_out + LENGTH}"
        )
    windows = tokens[:-held_out].unfold(0, LENGTH, 1)
    generator = torch.Generator().manual_seed(0)
    starts = [torch.randint(len(windows), (BATCH,), generator=generator) for _ in range(steps)]
    return [windows[rows] for rows in starts], list(tokens[-held_out:].view(-1, BATCH, LENGTH))


def train(
    module: NextTokenLoss, batches: list[torch.Tensor], held_out: list[torch.Tensor], folder: Path
) -> tuple[dict[str, Any], dict[int, float]]:
    """Gives the adapter, and the loss of each step that this run took."""
    config = {"optimizer": {"type": "adamw", "lr": LEARNING_RATE}}
    trainer = geartrain.Trainer(geartrain.export(module.train(), (batches[0],)), config=config)
    evaluate = trainer.evaluator(geartrain.export(module.eval(), (batches[0],)))
    done = trainer.load(folder) if trainer.claim(folder) else 0
    losses = {}
    for step, batch in enumerate(batches[done:], done + 1):
        losses[step] = trainer.step(batch)
        print(f"step {step:3}  loss {losses[step]:.4f}", flush=True)
        if step % VALIDATE_EVERY == 0 or step == len(batches):
            print(f"validation loss {statistics.mean(float(evaluate(x)) for x in held_out):.4f}")
            trainer.save(folder, position=step, trained_only=True, background=True)
    return trainer.state_dict(trained_only=True), losses


def train_in_pytorch(module: NextTokenLoss, batches: list[torch.Tensor]) -> dict[int, float]:
    trained = [weight for weight in module.train().parameters() if weight.requires_grad]
    optimizer = torch.optim.AdamW(trained, lr=LEARNING_RATE)
    losses = {}
    for step, batch in enumerate(batches, 1):
        optimizer.zero_grad()
        loss = module(batch)
        loss.backward()
        optimizer.step()
        losses[step] = loss.item()
    return losses


def hand_back(module: NextTokenLoss, adapter: dict[str, Any], folder: Path) -> Path:
    """Gives the folder of the merged model."""
    module.load_state_dict(adapter, strict=False)
    module.net.save_pretrained(folder / "adapter")
    module.net.merge_and_unload().save_pretrained(folder / "merged")
    transformers.AutoTokenizer.from_pretrained(NAME).save_pretrained(folder / "merged")
    return folder / "merged"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("texts", nargs="+", type=Path)
    parser.add_argument("--folder", type=Path, required=True)
    parser.add_argument("--steps", type=int, default=50)
    parser.add_argument("--compare", action="store_true")
    parser.add_argument("--prompt", default="The back end")
    options = parser.parse_args()

    module = NextTokenLoss(dropout=0 if options.compare else 0.05)
    text = "\n".join(path.read_text() for path in options.texts)
    batches, held_out = batches_of(text, options.steps)
    adapter, losses = train(module, batches, held_out, options.folder)
    if options.compare and losses:
        theirs = train_in_pytorch(module, batches)
        for step, loss in losses.items():
            print(f"step {step:3}  geartrain {loss:.5f}  PyTorch {theirs[step]:.5f}")
        print(f"largest difference: {max(abs(losses[i] / theirs[i] - 1) for i in losses):.4%}")

    chat = geartrain.text.from_pretrained(hand_back(module, adapter, options.folder))
    print(options.prompt + "".join(chat.stream(options.prompt, max_new_tokens=40, temperature=0)))


if __name__ == "__main__":
    main()
