"""Automatic mixed precision (AMP)."""

import torch


def has_onednn() -> bool:
    """Whether PyTorch has its quick CPU kernels. Its builds for Apple Silicon do not."""
    return bool(torch.backends.mkldnn.is_available() and torch.backends.mkldnn.enabled)


def has_bfloat16(device: torch.device) -> bool:
    """Whether the hardware multiplies bfloat16 itself. Emulation is slower than 32 bits."""
    if device.type == "cuda":
        return bool(torch.cuda.is_bf16_supported(including_emulation=False))
    return device.type == "cpu" and has_onednn() and bool(torch.cpu.get_capabilities().get("avx512_bf16"))


def autocast(device: torch.device, *, enabled: bool = True) -> torch.autocast:
    """Mixed precision in bfloat16, which has float32's range and so needs no loss scaling."""
    return torch.autocast(device.type, torch.bfloat16, enabled and has_bfloat16(device))
