from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from liver_mri.data.study import ImageLocation
from liver_mri.io.image import read_image, write_image
from liver_mri_core.errors import InputError
from support import create_image


def test_truncated_nrrd_is_rejected_on_concurrent_threads(tmp_path):
    path = tmp_path / "image.nrrd"
    write_image(path, create_image(np.random.default_rng(0).random((8, 16, 16), np.float32)))
    path.write_bytes(path.read_bytes()[:-2000])

    def read_truncated_file(_):
        with pytest.raises(InputError, match="truncated"):
            read_image(ImageLocation(path))

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(read_truncated_file, range(400)))
