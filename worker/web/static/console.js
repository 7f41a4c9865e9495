// What every page needs. It is not deferred, since the second half of a double click may land on a page that is loading.
function showTrouble(message) {
  const notice = document.getElementById("trouble");
  notice.textContent = message;
  notice.hidden = !message;
}

document.addEventListener("click", (event) => {
  if (event.target.id === "trouble") showTrouble("");
  if (event.detail > 1 && event.target.closest("form[method=post] button")) event.preventDefault();
});

document.addEventListener("submit", (event) => {
  const form = event.target;
  if (form.method !== "post" || event.defaultPrevented) return;
  if (form.ariaBusy || (form.dataset.confirm && !confirm(form.dataset.confirm))) event.preventDefault();
  else form.ariaBusy = "true";
});

// Going back may show a page as it was left.
addEventListener("pageshow", () => {
  for (const form of document.forms) form.ariaBusy = null;
});
