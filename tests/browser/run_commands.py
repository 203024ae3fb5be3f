"""Runs the commands on a report, as Chromium shows them, in the working directory.

python tests/browser/run_commands.py PAGE.html
"""

import shutil
import subprocess
import sys
from pathlib import Path

from playwright.sync_api import sync_playwright

with sync_playwright() as playwright:
    page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
    page.goto(Path(sys.argv[1]).resolve().as_uri())
    commands = page.locator("pre.command").all_inner_texts()

if not commands:
    sys.exit(f"{sys.argv[1]} contains no command")
for command in commands:
    subprocess.run(["/bin/sh", "-c", command], check=True, stdout=subprocess.DEVNULL)
