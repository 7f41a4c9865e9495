const REFRESH_MS = 2000;
const LABEL_OF_KEY = { n: "normal", b: "benign", m: "malignant", x: null };
const STEP_OF_KEY = { ArrowLeft: -1, ArrowRight: 1 };

function showTrouble(message) {
  const notice = document.getElementById("trouble");
  notice.textContent = message;
  notice.hidden = !message;
}

async function refreshQueue() {
  try {
    const answer = await fetch("/queue");
    if (answer.redirected) return location.assign(answer.url);
    const fresh = new DOMParser().parseFromString(await answer.text(), "text/html").getElementById("live");
    if (!fresh) throw new Error("no queue in the answer");
    const focused = document.activeElement;
    // Replacing the page under a keyboard user would lose their place, unless it can be found again.
    if (focused.id || !focused.closest("#live")) {
      document.getElementById("live").replaceWith(fresh);
      if (focused.id) document.getElementById(focused.id)?.focus({ preventScroll: true });
    }
    showTrouble("");
  } catch {
    showTrouble("The service does not answer. These figures are out of date.");
  }
  setTimeout(refreshQueue, REFRESH_MS);
}

async function saveLabel(field, label) {
  const answer = await fetch(`/api/fields/${field.dataset.field}/label`, {
    method: "PUT",
    headers: { "Content-Type": "application/json" },
    body: JSON.stringify({ label }),
  }).catch(() => null);
  if (!answer?.ok) {
    showTrouble("The label was not saved. Reload the page, and sign in as a reviewer.");
    return document.getElementById("trouble").scrollIntoView();
  }
  field.dataset.label = label ?? "";
  for (const button of field.querySelectorAll("button")) button.setAttribute("aria-pressed", button.value === label);
}

const fields = [...document.querySelectorAll(".field")];
for (const field of fields) {
  field.addEventListener("click", ({ target }) => target.value && saveLabel(field, target.value));
}

document.addEventListener("keydown", (event) => {
  const key = event.key.length === 1 ? event.key.toLowerCase() : event.key;
  if (!fields.length || event.ctrlKey || event.metaKey || event.altKey || event.repeat) return;
  if (!(key in LABEL_OF_KEY || key in STEP_OF_KEY)) return;
  const field = document.activeElement.closest(".field");
  // The first key only shows the field: nobody should label what they have not seen.
  if (!field) return (fields.find((entry) => !entry.dataset.label) ?? fields[0]).focus();
  if (key in LABEL_OF_KEY) saveLabel(field, LABEL_OF_KEY[key]);
  fields[fields.indexOf(field) + (STEP_OF_KEY[key] ?? 1)]?.focus();
});

document.addEventListener("submit", (event) => {
  const question = event.target.dataset.confirm;
  if (question && !confirm(question)) event.preventDefault();
});

if (document.getElementById("live")) setTimeout(refreshQueue, REFRESH_MS);
