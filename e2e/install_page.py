"""What docs/install.md tells its reader to write and to type."""

import re
from pathlib import Path

_PAGE = Path(__file__).parents[1] / "docs/install.md"


def block(heading, language):
    """The first block of code in that language below the heading."""
    section = _PAGE.read_text().partition(f"# {heading}\n")[2]
    return re.search(rf"```{language}\n(.*?)```", section, re.DOTALL)[1]
