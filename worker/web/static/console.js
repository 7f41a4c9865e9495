const REFRESH_MS = 2000;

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

document.addEventListener("submit", (event) => {
  const question = event.target.dataset.confirm;
  if (question && !confirm(question)) event.preventDefault();
});

if (document.getElementById("live")) setTimeout(refreshQueue, REFRESH_MS);
