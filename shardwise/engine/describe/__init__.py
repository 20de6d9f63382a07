"""What rules are written with: tensors, factors and descriptions. Nothing here sees a mesh."""
