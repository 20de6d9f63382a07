"use strict";

function setOpen(candidate, isOpen) {
  candidate.classList.toggle("open", isOpen);
  candidate.querySelector("button").setAttribute("aria-expanded", isOpen);
}

for (const candidate of document.querySelectorAll(".candidate")) {
  const row = candidate.rows[0];
  const dot = document.querySelector(`a[href="#${candidate.id}"]`);
  row.addEventListener("click", () => setOpen(candidate, !candidate.classList.contains("open")));
  row.addEventListener("pointerenter", () => dot.classList.add("marked"));
  row.addEventListener("pointerleave", () => dot.classList.remove("marked"));
  dot.addEventListener("click", () => setOpen(candidate, true));
  if (location.hash === `#${candidate.id}`) setOpen(candidate, true);
}

for (const kind of ["pointerover", "focusin"]) {
  document.addEventListener(kind, ({ target }) => {
    const text = target.dataset?.reading;
    if (text) target.closest(".chart").querySelector(".reading").textContent = text;
  });
}
