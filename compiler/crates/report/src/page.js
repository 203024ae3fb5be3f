"use strict";
for (const stepper of document.querySelectorAll(".stepper")) {
  const control = (name) => stepper.querySelector(`[name=${name}]`);
  const slider = control("step");
  const replays = [...stepper.querySelectorAll(".replay")];
  const episodes = replays.map((replay) => JSON.parse(replay.dataset.episode));
  const getEpisodeIndex = () => control("episode").selectedIndex;
  let timer = null;

  function show(step) {
    const replay = replays[getEpisodeIndex()];
    const { names, steps, left, width } = episodes[getEpisodeIndex()];
    slider.max = steps.length - 1;
    slider.value = step;
    step = slider.valueAsNumber;
    const [leaf, ...values] = steps[step];
    replays.forEach((other) => (other.hidden = other !== replay));
    const fraction = left + (width * step) / steps.length;
    replay.querySelector(".cursor").style.left = `${100 * fraction}%`;
    const readings = names.map((name, index) => `${name}\u00a0=\u00a0${values[index]}`);
    replay.querySelector("output").textContent = `step ${step}: ${readings.join(", ")}`;

    // A leaf that is too deep to be drawn highlights the box of its branch.
    const tree = replay.querySelector(".tree");
    for (const box of tree.querySelectorAll("[data-first]")) {
      const active = box.dataset.first <= leaf && leaf <= box.dataset.last;
      box.classList.toggle("active", active);
      const [inner, outer] = active ? [box, tree].map((part) => part.getBoundingClientRect()) : [];
      if (inner?.height && (inner.top < outer.top || inner.bottom > outer.bottom)) {
        tree.scrollTop += inner.top - outer.top - outer.height / 2;
      }
    }
  }

  function pause() {
    clearInterval(timer);
    timer = null;
    control("play").textContent = "Play";
  }

  function play() {
    if (slider.value === slider.max) show(0);
    const advance = () => (slider.value === slider.max ? pause() : show(slider.valueAsNumber + 1));
    timer = setInterval(advance, 50);
    control("play").textContent = "Pause";
  }

  slider.oninput = () => show(slider.valueAsNumber);
  control("episode").onchange = () => show(0);
  control("back").onclick = () => show(slider.valueAsNumber - 1);
  control("next").onclick = () => show(slider.valueAsNumber + 1);
  control("play").onclick = () => (timer ? pause() : play());
  for (const strips of stepper.querySelectorAll(".strips")) {
    strips.onclick = (event) => {
      const { steps, left, width } = episodes[getEpisodeIndex()];
      const bounds = strips.getBoundingClientRect();
      show(Math.round((((event.clientX - bounds.left) / bounds.width - left) / width) * steps.length));
    };
  }
  show(0);
}

// A printed page cannot be unfolded.
addEventListener("beforeprint", () => {
  const closed = [...document.querySelectorAll("details:not([open])")];
  const setOpen = (isOpen) => closed.forEach((details) => (details.open = isOpen));
  setOpen(true);
  addEventListener("afterprint", () => setOpen(false), { once: true });
});
