"""Draws `show --as mermaid` with Mermaid itself, and compares its boxes with the labels that Graphviz reads.

Usage: check_mermaid.py MERMAID.JS POLICY...
"""

import json
import os
import shutil
import subprocess
import sys

from playwright.sync_api import sync_playwright

DRAW = """async text => {
    document.body.innerHTML = (await mermaid.render("graph", text)).svg;
    return [...document.querySelectorAll(".node")].map(node => node.textContent);
}"""


def shown(policy, form):
    return subprocess.check_output([os.environ["TREEFORGE"], "show", policy, "--as", form], text=True)


with sync_playwright() as playwright:
    page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
    page.add_script_tag(path=sys.argv[1])
    for policy in sys.argv[2:]:
        graph = json.loads(subprocess.check_output(["dot", "-Tdot_json"], input=shown(policy, "dot"), text=True))
        # A line break is `\l` to Graphviz, and leaves no text in Mermaid's drawing.
        labels = sorted(node["label"].replace("\\l", "") for node in graph["objects"])
        drawn = sorted(page.evaluate(DRAW, shown(policy, "mermaid")))
        assert drawn == labels, (policy, drawn, labels)
        print(f"{policy}: Mermaid draws its {len(labels)} labels as text")
