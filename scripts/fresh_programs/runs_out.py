"""Embeds ever longer shards under a cap, and joins them, for which the default has no room."""

import random

import torch

CAP_BYTES = 3328 << 20

total = torch.cuda.get_device_properties(0).total_memory
torch.cuda.set_per_process_memory_fraction(CAP_BYTES / total)
lengths, embeddings = random.Random(5), []
for shard in range(10):
    rows = 60_000 + 9000 * shard + lengths.randrange(4000)
    activations = torch.randn(rows, 1024, device="cuda").relu_()
    del activations
    embeddings.append(torch.randn(rows, 384, device="cuda"))
index = torch.cat(embeddings)
print(f"indexed {len(index):,} rows")
