# Megatron-DeepSpeed, a fork of the Megatron-LM of 2021.
version: 1
extends: megatron-2022

fp32_gradients: false
fp32_reduction: false
tensor_overlap: 0
kernel_speed: 0.97

sources:
  fp32_gradients, fp32_reduction: DeepSpeed's fp16 optimizer
  tensor_overlap: its all-reduces block
  kernel_speed: fitted to published runs
