"""A small U-Net that is trained at two image sizes, with `cudnn.benchmark`."""

import torch
from torch import nn

torch.backends.cudnn.benchmark = True
torch.manual_seed(0)


def stage(given: int, made: int) -> nn.Module:
    return nn.Sequential(nn.Conv2d(given, made, 3, padding=1), nn.GroupNorm(8, made), nn.ReLU())


top, bottom, up, head = stage(3, 64), stage(64, 128), stage(192, 64), nn.Conv2d(64, 8, 1)
model = nn.ModuleList([top, bottom, up, head]).cuda()
optimizer = torch.optim.Adam(model.parameters())

for side in (128,) * 4 + (192,) * 4:
    images = torch.randn(32, 3, side, side, device="cuda")
    fine = top(images)
    coarse = nn.functional.interpolate(bottom(nn.functional.max_pool2d(fine, 2)), scale_factor=2)
    loss = head(up(torch.cat([fine, coarse], 1))).square().mean()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
print(f"loss {loss.item():.4f}")
