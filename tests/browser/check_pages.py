"""Loads reports in Chromium: no error, no request, working controls, and nothing that overflows.

python tests/browser/check_pages.py [--screenshots DIRECTORY] PAGE.html...
"""

import argparse
import shutil
import sys
from pathlib import Path

from playwright.sync_api import Page, sync_playwright

MAX_BYTES = 2_000_000
WIDTHS = (400, 1400)

# Gives what sticks out of the window, its card, its picture or its box, and what overlaps.
LAYOUT_FAULTS = """() => {
  const faults = [];
  const bounds = (element) => element.getBoundingClientRect();
  const shown = (selector, root = document) =>
    [...root.querySelectorAll(selector)].filter((element) => bounds(element).width > 0);
  const leaves = (a, b) =>
    a.left < b.left - 1 || a.right > b.right + 1 || a.top < b.top - 2 || a.bottom > b.bottom + 2;
  const meets = (a, b) =>
    a.left + 2 < b.right && b.left + 2 < a.right && a.top + 3 < b.bottom && b.top + 3 < a.bottom;
  if (document.documentElement.scrollWidth > innerWidth) faults.push("the page scrolls sideways");
  if (innerWidth > 1000 && shown(".answer").some((answer) => bounds(answer).bottom + scrollY > innerHeight)) {
    faults.push("an answer is below the first screen");
  }
  for (const card of shown("figure")) {
    if (card.scrollWidth > card.clientWidth) faults.push(`${card.firstElementChild.textContent} overflows`);
  }
  for (const svg of shown("svg")) {
    const texts = shown("text", svg).map((text) => [text, bounds(text)]);
    texts.forEach(([text, own], index) => {
      const name = text.textContent.trim();
      const frame = text.closest("g")?.querySelector("rect") ?? svg;
      if (leaves(own, bounds(frame))) faults.push(`"${name}" is clipped`);
      for (const [other, its] of texts.slice(0, index)) {
        if (meets(own, its)) faults.push(`"${name}" overlaps "${other.textContent.trim()}"`);
      }
    });
  }
  return faults;
}"""


def control_faults(page: Page) -> list[str]:
    """Steps through the episodes, if the page has any."""
    if not page.locator(".stepper").count():
        return []
    faults = []
    reading = page.locator(".replay:visible output")
    slider = page.locator("[name=step]")

    def expect_step(step: int, cause: str) -> None:
        if not reading.inner_text().startswith(f"step {step}:"):
            faults.append(f"after {cause}: {reading.inner_text()}")
        lit = page.locator(".replay:visible .active:visible").all_text_contents()
        action = reading.inner_text().partition("action\xa0=\xa0")[2]
        if len(lit) != 1 or not (action.startswith(lit[0].rstrip("…")) or "more condition" in lit[0] or not action):
            faults.append(f"after {cause}, {lit} is lit for {action}")

    for episode in (1, 0):
        page.select_option("[name=episode]", index=episode)
        expect_step(0, "choosing an episode")
        last = int(slider.get_attribute("max") or 0)
        start = page.locator(".cursor:visible").bounding_box()["x"]
        slider.fill(str(last))
        expect_step(last, "the slider")
        if page.locator(".cursor:visible").bounding_box()["x"] <= start:
            faults.append("the cursor does not move")
        page.click("[name=back]")
        expect_step(last - 1, "Back")
        page.click("[name=next]")
        expect_step(last, "Next")
    slider.fill("0")
    page.click("[name=play]")
    page.locator(".replay:visible output", has_not_text="step 0:").wait_for()
    if page.inner_text("[name=play]") == "Pause":
        page.click("[name=play]")
    return faults


def find_history_faults(page: Page) -> list[str]:
    """Leaves the page and goes back. The controls must then name the curves that are shown."""
    if not page.locator(".stepper").count():
        return []
    page.select_option("[name=episode]", index=1)
    page.click("[name=next]")
    page.goto("about:blank")
    page.go_back()
    # The browser restores form controls after the load event.
    page.evaluate("new Promise((resolve) => requestAnimationFrame(() => setTimeout(resolve, 100)))")
    index = page.locator("[name=episode]").evaluate("(select) => select.selectedIndex")
    step = page.input_value("[name=step]")
    replay = page.locator(".replay").nth(index)
    if replay.is_visible() and replay.locator("output").inner_text().startswith(f"step {step}:"):
        return []
    return [f"after the browser's Back, the curves are not those of episode {index}, step {step}"]


def find_print_faults(page: Page) -> list[str]:
    """Prints the page. Folded content must be open meanwhile, and closed again afterwards."""
    count_closed = "document.querySelectorAll('details:not([open])').length"
    expected = page.evaluate(count_closed)
    page.evaluate(f"addEventListener('beforeprint', () => (window.closedCount = {count_closed}))")
    page.pdf(page_ranges="1")
    counts = [page.evaluate("window.closedCount"), page.evaluate(count_closed)]
    faults = [] if counts == [0, expected] else [f"closed folds during and after printing: {counts}"]
    page.emulate_media(media="print")
    if page.locator(".replay:visible").count() != page.locator(".replay").count():
        faults.append("an episode does not print")
    page.emulate_media(media="null")
    return faults


def faults_of(page: Page, file: Path, screenshots: Path | None) -> list[str]:
    faults = [f"{file.stat().st_size} bytes"] if file.stat().st_size >= MAX_BYTES else []
    address = file.resolve().as_uri()
    page.on("console", lambda message: faults.append(f"console: {message.text}"))
    page.on("pageerror", lambda error: faults.append(f"script: {error}"))
    page.on("dialog", lambda dialog: (faults.append(f"ran: {dialog.message}"), dialog.dismiss()))
    page.on("request", lambda request: request.url == address or faults.append(f"asks for {request.url}"))
    page.goto(address)
    if page.locator("script").count() != 1:
        faults.append("text became a script")
    faults.extend(find_history_faults(page) + find_print_faults(page))
    for summary in page.locator("summary").all():
        summary.click()
    if page.locator("details:not([open])").count():
        faults.append("a fold does not open")
    for width in WIDTHS:
        page.set_viewport_size({"width": width, "height": 900})
        found = control_faults(page) + page.evaluate(LAYOUT_FAULTS)
        faults += [f"at {width} px: {fault}" for fault in found]
        if screenshots:
            page.screenshot(path=screenshots / f"{file.stem}-{width}.png", full_page=True)
    return faults


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pages", nargs="+", type=Path)
    parser.add_argument("--screenshots", type=Path)
    arguments = parser.parse_args()
    failed = False
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        for file in arguments.pages:
            page = browser.new_page()
            faults = faults_of(page, file, arguments.screenshots)
            page.close()
            print(f"{file.name}: {file.stat().st_size // 1000} kB, {len(faults)} faults", *faults[:12], sep="\n  ")
            failed |= bool(faults)
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
