"""Training whose batches are copied on a stream of their own, with a loss read every tenth step."""

import random

import torch
from torch import nn

WIDTH, STEPS = 4096, 40

torch.manual_seed(0)
model = nn.Sequential(*(m for _ in range(4) for m in (nn.Linear(WIDTH, WIDTH), nn.ReLU()))).cuda()
optimizer = torch.optim.SGD(model.parameters(), lr=1e-3, momentum=0.9)
samples, copying, sizes = (
    torch.rand(9000, WIDTH).pin_memory(),
    torch.cuda.Stream(),
    random.Random(2),
)

for step in range(1, STEPS + 1):
    with torch.cuda.stream(copying):
        batch = samples[: sizes.randint(5000, 9000)].to("cuda", non_blocking=True)
    torch.cuda.current_stream().wait_stream(copying)
    batch.record_stream(torch.cuda.current_stream())
    loss = nn.functional.mse_loss(model(batch), batch)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    if step % 10 == 0:
        print(f"step {step}: loss {loss.item():.4f}")
