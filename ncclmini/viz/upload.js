// The browser's half of upload.py. Of anything too large, the kernel hears only the name and the size.

function render({ model, el }) {
  el.innerHTML = `
    <button class="jupyter-widgets jupyter-button widget-button">Upload</button>
    <input type="file" hidden>`;
  const [button, picker] = el.querySelectorAll("button, input");
  const fits = (size) => size <= model.get("_most_bytes");

  button.onclick = () => picker.click();
  picker.onchange = async () => {
    const [file] = picker.files;
    if (!file) return;
    const buffers = fits(file.size) ? [await file.arrayBuffer()] : [];
    model.send({ name: file.name, size: file.size }, undefined, buffers);
    picker.value = ""; // or choosing the same file again would be no change
  };

  function refuseLongPaste(event) {
    const area = event.target;
    if (!area.matches?.("textarea") || !area.closest(".widget-vbox")?.contains(el)) return;
    const kept = area.value.slice(0, area.selectionStart) + area.value.slice(area.selectionEnd);
    const { size } = new Blob([JSON.stringify(kept + event.clipboardData.getData("text"))]); // as it would travel
    if (fits(size)) return;
    event.preventDefault();
    model.send({ name: "", size });
  }

  document.addEventListener("paste", refuseLongPaste, true);
  return () => document.removeEventListener("paste", refuseLongPaste, true);
}

export default { render };
