# A model's own code in eager PyTorch, with DDP, FSDP2, DTensor and torch.optim's defaults.
version: 1
