"""A decoder that captures a graph for each batch size in one shared pool, and prefills eagerly."""

import random

import torch
from torch import nn

WIDTH, LAYERS, BATCHES = 2048, 6, (8192, 4096, 1024, 256)

torch.manual_seed(0)
blocks = [
    nn.Sequential(
        nn.LayerNorm(WIDTH), nn.Linear(WIDTH, 4 * WIDTH), nn.GELU(), nn.Linear(4 * WIDTH, WIDTH)
    )
    for _ in range(LAYERS)
]
model = nn.ModuleList(blocks).to("cuda", torch.bfloat16)


@torch.no_grad()
def forward(hidden: torch.Tensor) -> torch.Tensor:
    for block in model:
        hidden = hidden + block(hidden)
    return hidden


def tokens(count: int) -> torch.Tensor:
    return torch.randn(count, WIDTH, device="cuda", dtype=torch.bfloat16)


pool, side, graphs = torch.cuda.graph_pool_handle(), torch.cuda.Stream(), {}
for batch in BATCHES:
    given = tokens(batch)
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        forward(given)
    torch.cuda.current_stream().wait_stream(side)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph, pool=pool):
        graphs[batch] = graph, given, forward(given)

lengths, total = random.Random(1), 0.0
for _ in range(24):
    prompt = forward(tokens(lengths.randint(9000, 40_000)))
    graph, given, result = graphs[batch := lengths.choice(BATCHES)]
    given.copy_(prompt[-batch:])
    graph.replay()
    total += result.float().abs().mean().item()
print(f"decoded 24 requests: {total:.1f}")
