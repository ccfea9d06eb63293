"""Bring what an earlier release saved up to today's format, one version at a time.

A migration takes a file's decoded content and its folder, and returns the next version's content.
"""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from conformal_core.state import version_1

Content = dict[str, Any]
MIGRATIONS: list[Callable[[Content, Path], Content]] = [version_1.migrate]
VERSION = len(MIGRATIONS) + 1
