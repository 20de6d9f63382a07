"use strict";

const all = (selector, root = document) => [...root.querySelectorAll(selector)];

// A tensor's picture is copied in when it is first opened, since many tensors share one.
function showPicture(tensor) {
  if (tensor.open && tensor.dataset.picture && !tensor.querySelector(".picture")) {
    tensor.append(document.getElementById(tensor.dataset.picture).content.cloneNode(true));
  }
}
document.addEventListener("toggle", (event) => showPicture(event.target), true);
all(".tensor[open]").forEach(showPicture);

// Pointing at a tile or a device marks everything with the same shard.
document.addEventListener("pointerover", ({ target }) => {
  all(".marked").forEach((cell) => cell.classList.remove("marked"));
  const shard = target.dataset?.shard;
  if (shard === undefined) return;
  for (const cell of all("[data-shard]", target.closest(".picture"))) {
    cell.classList.toggle("marked", cell.dataset.shard === shard);
  }
});

for (const plot of all(".plot")) {
  const readings = JSON.parse(plot.dataset.readings);
  const read = (event) => {
    const box = plot.getBoundingClientRect();
    const share = Math.min(Math.max((event.clientX - box.left) / box.width, 0), 0.9999);
    all(".cursor").forEach((cursor) => (cursor.style.display = "none"));
    plot.querySelector(".cursor").style.cssText = `display:block;left:${100 * share}%`;
    const reading = readings[Math.floor(share * readings.length)];
    // A number stands for the reading of that earlier column.
    const text = typeof reading === "number" ? readings[reading] : reading;
    plot.closest(".readable").querySelector(".reading").textContent = text;
  };
  plot.addEventListener("pointermove", read);
  plot.addEventListener("pointerdown", read);
}

// Layer numbers are ignored, because one layer stands for all that are like it.
const searchable = (text) => text.toLowerCase().replace(/(^|\.)(\d+|\*)(?=\.|$)/g, "$1*");
const tensors = all(".tensor").map((tensor) => {
  const [spec, name] = all("code", tensor).map((code) => code.textContent);
  return { tensor, text: `${searchable(name)} ${name} ${spec}`.toLowerCase() };
});
const folds = all(".group, .layer").map((fold) => ({ fold, wasOpen: fold.open }));

document.querySelector("input[type=search]").addEventListener("input", ({ target }) => {
  const typed = target.value.trim().toLowerCase();
  for (const { tensor, text } of tensors) {
    tensor.hidden = !text.includes(typed) && !text.includes(searchable(typed));
  }
  for (const { fold, wasOpen } of folds) {
    fold.hidden = Boolean(typed) && !fold.querySelector(".tensor:not([hidden])");
    fold.open = typed ? !fold.hidden : wasOpen;
  }
  const count = tensors.filter(({ tensor }) => !tensor.hidden).length;
  document.querySelector(".found").textContent = typed ? `${count} found` : "";
  document.querySelector("#layers").classList.toggle("searching", Boolean(typed));
});
