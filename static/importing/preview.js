// Enables the confirm button only after the label list has been downloaded. The server enforces that order too.

const form = document.querySelector("#links");

async function saveDownload(response) {
  const fileName = response.headers.get("Content-Disposition")?.match(/filename="(.+)"/)?.[1];
  if (!fileName) return location.reload();
  const href = URL.createObjectURL(await response.blob());
  Object.assign(document.createElement("a"), { href, download: fileName }).click();
  form.querySelector("button").classList.remove("primary");
  document.querySelector("#confirm button").disabled = false;
}

form?.addEventListener("submit", (event) => {
  event.preventDefault();
  fetch(form.action, { method: "POST", body: new FormData(form), redirect: "manual" })
    .then(saveDownload)
    .catch(() => location.reload());
});
