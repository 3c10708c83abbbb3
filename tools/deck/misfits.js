// For tools/lab_driver.py: turns through a live deck, and names each slide that does not fit its screen.
async () => {
  const SMALLEST_PICTURE = 0.75; // of the size that it has in the notebook
  const notebook = jupyterapp.shell.currentWidget.content;
  const drawn = () => new Promise((done) => requestAnimationFrame(() => requestAnimationFrame(done)));
  const misfit = (element) => {
    const box = element.getBoundingClientRect();
    if (!box.width || !box.height || !element.checkVisibility()) return null;
    if (box.top < 0 || box.bottom > innerHeight) return `reaches from ${box.top} down to ${box.bottom}`;
    if (box.left < 0 || box.right > innerWidth) return `reaches from ${box.left} across to ${box.right}`;
    if (box.bottom > element.closest(".jp-Cell").getBoundingClientRect().bottom + 12) return "spills out of its cell";
    const scrolls = /auto|scroll/.test(getComputedStyle(element).overflowX);
    if (scrolls && element.scrollWidth > element.clientWidth + 2) return "scrolls sideways";
    const scale = Math.min(box.width / element.naturalWidth, box.height / element.naturalHeight);
    return scale < SMALLEST_PICTURE ? `is drawn at ${scale.toFixed(2)} of its size` : null;
  };
  // A folded answer must fit when it is open. A folded listing may scroll.
  for (const answer of notebook.node.querySelectorAll(".jp-MarkdownCell details")) answer.open = true;
  const found = [];
  for (const [index, cell] of notebook.widgets.entries()) {
    if (cell.model.getMetadata("slideshow")?.slide_type !== "slide") continue;
    notebook.activeCellIndex = index; // a slide's fragments take their room before they appear
    await drawn();
    if (!cell.node.checkVisibility({ visibilityProperty: true })) found.push(`${cell.model.id} is not shown`);
    for (const shown of notebook.node.querySelectorAll(".jp-deck-mod-onscreen")) {
      const element = [...shown.querySelectorAll("*")].find(misfit);
      if (element) found.push(`${shown.dataset.jpfCellId}: ${element.tagName} ${misfit(element)}`);
    }
  }
  return found;
}
