"""MMDetection's `tools/test.py`, with `--data-root`. See `--help`."""

from mmdet_ext.launching.test import main

if __name__ == "__main__":
    main()
