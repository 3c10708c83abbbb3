// The browser's half of stepper.py. The position lives here alone: the kernel never hears of a step.

const ICONS = {
  Previous: "M3 3h2v10H3zM13 3v10L6 8z",
  Next: "M11 3h2v10h-2zM3 3v10l7-5z",
  Play: "M4 2v12l10-6z",
  Pause: "M4 3h3v10H4zM9 3h3v10H9z",
};

function dress(button, name) {
  button.title = button.ariaLabel = name;
  button.innerHTML = `<svg viewBox="0 0 16 16" aria-hidden="true"><path d="${ICONS[name]}"/></svg>`;
}

function render({ model, el }) {
  el.innerHTML = `
    <div class="ncclmini-stepper" role="group" aria-label="Step through the pictures">
      <div data-lm-suppress-shortcuts="true">
        <button></button><button></button><button></button>
        <input type="range" min="0" value="0" aria-label="Frame"><output></output>
      </div>
      <img>
    </div>`;
  const [previous, play, next, slider, counter, image] = el.querySelectorAll("button, input, output, img");
  const frames = () => model.get("_frames");
  const atEnd = () => slider.valueAsNumber === frames().length - 1;
  let timer = null;

  function show(index) {
    slider.value = index; // the slider keeps it in range
    const { svg, alt } = frames()[slider.valueAsNumber];
    image.src = "data:image/svg+xml;charset=utf-8," + encodeURIComponent(svg);
    image.alt = alt;
    counter.textContent = `${slider.valueAsNumber + 1} / ${frames().length}`;
    if (atEnd()) pause();
  }

  function pause() {
    clearInterval(timer);
    timer = null;
    dress(play, "Play");
  }

  function start() {
    timer = setInterval(() => show(slider.valueAsNumber + 1), model.get("_interval_ms"));
    dress(play, "Pause");
    show(atEnd() ? 0 : slider.valueAsNumber + 1);
  }

  function goTo(index) {
    pause();
    show(index);
  }

  function reset() {
    slider.max = frames().length - 1;
    goTo(0);
  }

  dress(previous, "Previous");
  dress(next, "Next");
  previous.onclick = () => goTo(slider.valueAsNumber - 1);
  next.onclick = () => goTo(slider.valueAsNumber + 1);
  play.onclick = () => (timer === null ? start() : pause());
  slider.oninput = () => goTo(slider.valueAsNumber);
  slider.onkeydown = (event) => {
    // JupyterLab cancels what these keys normally do to a slider.
    const step = { ArrowLeft: -1, ArrowDown: -1, ArrowRight: 1, ArrowUp: 1 }[event.key];
    if (!step) return;
    event.preventDefault();
    event.stopPropagation();
    goTo(slider.valueAsNumber + step);
  };
  model.on("change:_frames", reset);
  reset();
  return pause;
}

export default { render };
