document.addEventListener("keydown", (event) => {
  if (event.ctrlKey || event.altKey || event.metaKey || event.repeat) return;
  if (event.target.closest("input, select, textarea")) return;
  const links = [...document.querySelectorAll(".steps [aria-keyshortcuts]")];
  links.find((link) => link.getAttribute("aria-keyshortcuts") === event.key)?.click();
});
