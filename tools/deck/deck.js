// Deals a chapter's blocks out to slides of 1280 × 720, and turns the slides.
const stage = document.querySelector("main");
const slides = [];
const KEYS = {
  ArrowRight: 1, ArrowDown: 1, PageDown: 1, " ": 1, End: Infinity,
  ArrowLeft: -1, ArrowUp: -1, PageUp: -1, Home: -Infinity,
};
let topic = "";
let current = 0;

function newSlide() {
  const slide = stage.appendChild(document.createElement("section"));
  slide.innerHTML = '<header></header><div class="content"><div></div></div>';
  slide.firstChild.textContent = topic || document.title;
  slides.push(slide);
  return slide.querySelector(".content > div");
}

function fits(page) {
  const room = page.parentElement.getBoundingClientRect();
  return page.getBoundingClientRect().height <= room.height && page.scrollWidth <= page.clientWidth + 1;
}

// What is too large for a slide of its own is drawn smaller. A long listing or list is cut up first.
function shrink(page) {
  for (let zoom = 1; zoom > 0.1; zoom -= 0.03) {
    page.style.zoom = zoom;
    if (fits(page)) return;
  }
}

function pieces(block) {
  if (block.matches("ul") && block.children.length > 1) {
    return [...block.children].map((item) => {
      const list = block.cloneNode();
      list.append(item);
      return list;
    });
  }
  const listing = block.matches(".highlight") ? block.firstElementChild : block.matches("pre") ? block : null;
  const lines = listing?.innerHTML.trimEnd().split("\n") ?? [];
  if (lines.length <= 26) return [block];
  const length = Math.ceil(lines.length / Math.ceil(lines.length / 24));
  return Array.from({ length: Math.ceil(lines.length / length) }, (_, number) => {
    const part = block.cloneNode(true);
    (listing === block ? part : part.firstElementChild).innerHTML = lines.slice(number * length, (number + 1) * length).join("\n");
    return part;
  });
}

function deal() {
  let page = null;
  for (const block of [...document.querySelector("#chapter").children].flatMap(pieces)) {
    const afterHeading = page?.lastElementChild?.matches("h1, h2, h3");
    if (block.matches("h1, h2")) topic = block.textContent;
    // A prediction ends its slide, so that the room can answer before the result appears.
    const afterQuestion = page?.lastElementChild?.textContent.trim().startsWith("Predict");
    if (!page || afterQuestion || (block.matches("h1, h2, h3") && !afterHeading)) page = newSlide();
    page.append(block);
    if (!fits(page) && page.children.length > 1 && !afterHeading) (page = newSlide()).append(block);
    if (!fits(page)) {
      shrink(page);
      page = null;
    }
  }
  slides.forEach((slide, number) => {
    slide.firstChild.appendChild(document.createElement("span")).textContent = `${number + 1} / ${slides.length}`;
  });
}

function show(number) {
  slides[current].classList.remove("shown");
  current = Math.max(0, Math.min(slides.length - 1, number));
  slides[current].classList.add("shown");
  history.replaceState(null, "", `#${current + 1}`);
}

function fillWindow() {
  stage.style.transform = `scale(${Math.min(innerWidth / 1280, innerHeight / 720)})`;
}

addEventListener("load", () => {
  deal();
  show((parseInt(location.hash.slice(1)) || 1) - 1);
  fillWindow();
  document.body.dataset.ready = "yes";
});
addEventListener("resize", fillWindow);
// An answer that is unfolded needs room too. A long listing or report scrolls instead of becoming illegible.
addEventListener("toggle", (event) => {
  const page = event.target.closest(".content > div");
  if (event.target.querySelector("pre, img ~ img, table")) event.target.style.cssText += "max-height:420px;overflow:auto";
  if (page) shrink(page);
}, true);
for (const button of document.querySelectorAll("nav button")) {
  button.addEventListener("click", () => {
    show(current + Number(button.value));
    button.blur(); // or the space bar would press it again
  });
}
addEventListener("keydown", (event) => {
  const step = KEYS[event.key];
  if (step) show(current + step);
});
