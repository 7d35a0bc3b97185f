"""Fine-tunes the pretrained distilgpt2 on a text, and continues a prompt with the result.

    python examples/finetune_distilgpt2.py docs/*.md [--steps 50] [--compare]

--compare turns dropout off, takes the same steps in PyTorch, and prints both losses.
"""

import argparse
from pathlib import Path

import geartrain
import torch
import transformers

NAME = "distilbert/distilgpt2"
BATCH, LENGTH = 4, 128
LEARNING_RATE, WARMUP_STEPS, MAX_GRAD_NORM = 1e-4, 5, 1.0


class NextTokenLoss(torch.nn.Module):
    def __init__(self, net: torch.nn.Module) -> None:
        super().__init__()
        self.net = net

    def forward(self, tokens: torch.Tensor) -> torch.Tensor:
        loss: torch.Tensor = self.net(tokens, labels=tokens, use_cache=False).loss
        return loss


def load_module(dropout: float) -> NextTokenLoss:
    rates = dict.fromkeys(["resid_pdrop", "embd_pdrop", "attn_pdrop"], dropout)
    return NextTokenLoss(transformers.GPT2LMHeadModel.from_pretrained(NAME, **rates).train())


def batches_of(text: str, steps: int) -> list[torch.Tensor]:
    tokens = torch.tensor(
        transformers.AutoTokenizer.from_pretrained(NAME).encode(text, verbose=False)
    )
    if len(tokens) < LENGTH:
        raise SystemExit(f"the text has {len(tokens)} tokens, and needs at least {LENGTH}")
    windows = tokens.unfold(0, LENGTH, 1)
    generator = torch.Generator().manual_seed(0)
    return list(windows[torch.randint(len(windows), (steps, BATCH), generator=generator)])


def train(
    module: NextTokenLoss, batches: list[torch.Tensor]
) -> tuple[geartrain.Trainer, list[float]]:
    config = {
        "optimizer": {
            "type": "adamw",
            "lr": LEARNING_RATE,
            "groups": [{"params": ["*.bias", "*.ln_*"], "weight_decay": 0}],
        },
        "lr_schedule": {"warmup_steps": WARMUP_STEPS},
        "max_grad_norm": MAX_GRAD_NORM,
    }
    trainer = geartrain.Trainer(torch.export.export(module, (batches[0],)), config=config)
    losses = []
    for batch in batches:
        losses.append(trainer.step(batch))
        print(f"step {len(losses):3}  loss {losses[-1]:.4f}", flush=True)
    return trainer, losses


def train_in_pytorch(module: NextTokenLoss, batches: list[torch.Tensor]) -> list[float]:
    groups: list[dict[str, object]] = [
        {"params": [weight for weight in module.parameters() if weight.dim() > 1]},
        {
            "params": [weight for weight in module.parameters() if weight.dim() == 1],
            "weight_decay": 0,
        },
    ]
    optimizer = torch.optim.AdamW(groups, lr=LEARNING_RATE)
    schedule = torch.optim.lr_scheduler.LambdaLR(
        optimizer, lambda n: min(1, (n + 1) / WARMUP_STEPS)
    )
    losses = []
    for batch in batches:
        optimizer.zero_grad()
        loss = module(batch)
        loss.backward()
        torch.nn.utils.clip_grad_norm_(module.parameters(), MAX_GRAD_NORM)
        optimizer.step()
        schedule.step()
        losses.append(loss.item())
    return losses


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("texts", nargs="+", type=Path)
    parser.add_argument("--steps", type=int, default=50)
    parser.add_argument("--compare", action="store_true")
    parser.add_argument("--prompt", default="The back end")
    options = parser.parse_args()

    module = load_module(dropout=0 if options.compare else 0.1)
    batches = batches_of("\n".join(path.read_text() for path in options.texts), options.steps)
    trainer, losses = train(module, batches)
    if options.compare:
        pairs = list(zip(losses, train_in_pytorch(module, batches), strict=True))
        for step, (ours, theirs) in enumerate(pairs, 1):
            print(f"step {step:3}  geartrain {ours:.5f}  PyTorch {theirs:.5f}")
        print(f"largest difference: {max(abs(ours / theirs - 1) for ours, theirs in pairs):.4%}")

    module.load_state_dict(trainer.state_dict())
    pipeline = transformers.pipeline("text-generation", module.net.eval(), tokenizer=NAME)
    print(pipeline(options.prompt, max_new_tokens=40, do_sample=False)[0]["generated_text"])


if __name__ == "__main__":
    main()
