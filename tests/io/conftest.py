import shutil

import pytest

from tests.support import ROOT


@pytest.fixture(scope="session")
def sample(tmp_path_factory):
    """`sample(2)` is tests/stored/format-2.tar.xz, unpacked. Copy it before changing it."""
    folders = {}

    def unpack(number):
        if number not in folders:
            folders[number] = tmp_path_factory.mktemp(f"format-{number}")
            archive = ROOT / "tests" / "stored" / f"format-{number}.tar.xz"
            shutil.unpack_archive(archive, folders[number], filter="data")
        return folders[number]

    return unpack
