"""Chromium, with no network."""

import os
import shutil
import subprocess

import pytest

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
needs_chromium = pytest.mark.skipif(CHROMIUM is None, reason="Chromium is not on PATH")


def chromium(folder, page, *flags):
    (folder / "page.html").write_text(page, encoding="utf-8")
    command = [
        CHROMIUM,
        *("--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"),
        *("--disable-background-networking", "--disable-component-update"),
        f"--user-data-dir={folder / 'profile'}",
        *(["--no-sandbox"] if os.name == "posix" and os.geteuid() == 0 else []),
        *flags,
        (folder / "page.html").as_uri(),
    ]
    done = subprocess.run(command, capture_output=True, check=True, timeout=120, encoding="utf-8")
    return done.stdout
