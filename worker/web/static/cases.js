document.addEventListener("keydown", (event) => {
  if (event.ctrlKey || event.altKey || event.metaKey || event.repeat) return;
  if (event.target.matches("textarea, select, input:not([type=checkbox], [type=range])")) return;
  const links = [...document.querySelectorAll(".steps [aria-keyshortcuts]")];
  links.find((link) => link.getAttribute("aria-keyshortcuts") === event.key)?.click();
});
