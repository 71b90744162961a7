import io
import tarfile

import pytest

from hostler.providers.docker import container


@pytest.mark.parametrize("size", [1, 511, 512, 513, 8192, 20_000])
def test_the_archive_has_no_byte_that_podman_leaves_unread(size):
    data = container.boot_archive("x" * size)
    with tarfile.open(fileobj=io.BytesIO(data)) as archive:
        script = archive.getmember("hostler/boot.sh")
        assert archive.extractfile(script).read() == b"x" * size
    assert data[script.offset_data + size :] == bytes(-size % 512 + 1024)
