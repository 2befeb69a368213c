"""MMDetection's `tools/train.py`, with `--data-root`. See `--help`."""

from mmdet_ext.launching.train import main

if __name__ == "__main__":
    main()
