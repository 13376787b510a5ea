"""Serves batches of varying length through a small transformer, which fragments PyTorch's cache."""

import random

import torch

WIDTH, BATCH, REQUESTS = 1024, 32, 30


def main() -> None:
    torch.backends.cuda.enable_cudnn_sdp(False)  # it would compile a kernel for each new length
    lengths = random.Random(0)
    layer = torch.nn.TransformerEncoderLayer(WIDTH, 16, 4 * WIDTH, batch_first=True)
    encoder = torch.nn.TransformerEncoder(layer, 4, enable_nested_tensor=False)
    model = torch.nn.Sequential(encoder, torch.nn.Linear(WIDTH, 16_000))
    model = model.to("cuda", torch.float16).eval()
    with torch.inference_mode():
        for _ in range(REQUESTS):
            shape = (BATCH, lengths.randint(64, 1024), WIDTH)
            batch = torch.randn(shape, device="cuda", dtype=torch.float16)
            tokens = model(batch).softmax(-1).argmax(-1).cpu()
    print(f"served {REQUESTS} batches; the last had {tokens.numel():,} tokens")


if __name__ == "__main__":
    main()
