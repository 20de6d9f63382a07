# IBM's fms-fsdp, on FSDP1.
version: 1
extends: pytorch

fp32_reduction: false

sources:
  fp32_reduction: its mixed precision policy reduces in bf16
