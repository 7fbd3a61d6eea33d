"""The files that docs/extending.md shows."""

from tests.support import code_blocks

NEUMF, TEST_FILE, BPR = code_blocks("docs/extending.md", "python")
[ENTRY_POINT] = code_blocks("docs/extending.md", "toml")
MODELS_FILE = f"{NEUMF}\n\n{BPR}"
