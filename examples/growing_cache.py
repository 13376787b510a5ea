"""Keeps a key-value cache that grows by concatenation, as a simple generation loop does.

Each step asks for a slightly larger block than it frees, which PyTorch's default can't reuse.
"""

import torch

torch.manual_seed(0)
caches = [torch.zeros(16, 0, 4096, device="cuda", dtype=torch.float16) for _ in range(8)]
state = torch.randn(16, 16, 4096, device="cuda", dtype=torch.float16)
for _ in range(60):
    for layer, cache in enumerate(caches):
        caches[layer] = cache = torch.cat([cache, state], dim=1)
        attention = torch.softmax(state @ cache.transpose(1, 2) / 4096, dim=-1)
        state = torch.nn.functional.layer_norm(state + attention @ cache, (4096,))
print(f"checksum: {state.float().abs().sum().item():.1f}")
