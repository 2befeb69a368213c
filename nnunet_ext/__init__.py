"""nnU-Net plugin: multi-resolution auto-context segmentation with phased training."""
