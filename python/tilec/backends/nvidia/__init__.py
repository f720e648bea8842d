"""NVIDIA GPUs, through NVVM and PTX."""
