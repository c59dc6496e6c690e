"""Opening what is no ELF file."""

import pytest

from tests.support.binaries import open_elf
from tracer.binary.elf.file import BadElf


def test_a_folder_is_refused(tmp_path):
    with pytest.raises(BadElf, match="not a regular file"):
        open_elf(tmp_path)
